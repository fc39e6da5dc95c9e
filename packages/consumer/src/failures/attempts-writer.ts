import { posix } from 'node:path';
import { isRefused, type Session, WriteBatcher } from '@metaq/common/zookeeper';

export interface Note {
  path: string;
  data: string;
  /** As far as its writer knows. */
  hasNode: boolean;
}

/** Writes one session's notes of attempts. Each partition's first handler waits for one, so many come at once. */
export class NoteWriter {
  readonly session: Session;
  readonly #shared: WriteBatcher;
  readonly #folders = new Map<string, Promise<unknown>>();

  constructor(session: Session) {
    this.session = session;
    this.#shared = new WriteBatcher(session);
  }

  /** Sends it during this call, ahead of whatever the session is asked next. */
  async writeNow({ path, data, hasNode }: Note): Promise<void> {
    const { session } = this;
    if (hasNode) return void (await session.write(path, data));
    await session.create(path, data).catch(async (error) => {
      if (isRefused(error, 'node-exists')) return session.write(path, data);
      await session.ensure(posix.dirname(path));
      return session.create(path, data);
    });
  }

  /** Sends it together with those of other partitions. */
  async write(note: Note): Promise<void> {
    const { path, data, hasNode } = note;
    if (!hasNode) await this.#ensureOnce(posix.dirname(path));
    await this.#shared
      .transact([{ type: hasNode ? 'write' : 'create', path, data }])
      .catch((error) => (isRefused(error) ? this.writeNow(note) : Promise.reject(error)));
  }

  /** A missing folder would fail every note of a new group. If this fails too, each note makes it for itself. */
  #ensureOnce(folder: string): Promise<unknown> {
    const ensuring = this.#folders.get(folder) ?? this.session.ensure(folder).catch(() => {});
    this.#folders.set(folder, ensuring);
    return ensuring;
  }
}
