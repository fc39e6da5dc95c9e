import { posix } from 'node:path';
import { isRefused, type Session } from '@metaq/common/registry';
import { inTransactions } from '../group/transactions.ts';

export interface Note {
  path: string;
  data: string;
  /** As far as its writer knows. */
  hasNode: boolean;
}

/** Writes one session's notes of attempts. Each partition's first handler waits for one, so many come at once. */
export class NoteWriter {
  readonly session: Session;
  /** The notes that wait for the round under way, and will share the next. */
  #next: { notes: Note[]; written: Promise<void> } | undefined;
  #last: Promise<unknown> = Promise.resolve();

  constructor(session: Session) {
    this.session = session;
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
    if (!this.#next) {
      const notes: Note[] = [];
      this.#next = { notes, written: this.#last.then(() => this.#writeRound(notes)) };
      this.#last = this.#next.written.catch(() => {});
    }
    this.#next.notes.push(note);
    // One note that is refused takes the others of its transaction with it.
    await this.#next.written.catch((error) =>
      isRefused(error) ? this.writeNow(note) : Promise.reject(error),
    );
  }

  async #writeRound(notes: Note[]): Promise<void> {
    this.#next = undefined;
    const { session } = this;
    const transact = (some: Note[]): Promise<unknown> =>
      session.transact(
        some.map(({ path, data, hasNode }) => ({ type: hasNode ? 'write' : 'create', path, data })),
      );
    for (const some of inTransactions(notes)) {
      await transact(some).catch(async (error) => {
        if (!isRefused(error, 'no-node')) throw error;
        for (const folder of new Set(some.map(({ path }) => posix.dirname(path))))
          await session.ensure(folder);
        return transact(some);
      });
    }
  }
}
