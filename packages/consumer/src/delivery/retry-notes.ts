import { type Logger, messageOf } from '@metaq/common/protocol';
import { codecs, paths, type Registry, type Retry, type Session } from '@metaq/common/registry';
import { setTimeout } from '@metaq/common/timers';
import type { MemberName } from '../group/membership.ts';

const WRITE_DELAY_MS = 1000;
const MAX_RETRIES = 100;

/**
 * Tells those who watch the group of the last failed attempt in each partition. A note is never taken back: it
 * is out of date once the committed offset has passed it. Errors stay out, since they may quote anything.
 */
export class RetryNotes {
  readonly #registry: Registry;
  readonly #name: MemberName;
  readonly #logger: Logger;
  /** By partition and topic, the latest last. */
  readonly #retries = new Map<string, Retry>();
  #timer: NodeJS.Timeout | undefined;

  constructor(registry: Registry, name: MemberName, logger: Logger) {
    this.#registry = registry;
    this.#name = name;
    this.#logger = logger;
  }

  note({ topic, partition, offset, attempt }: Retry): void {
    const key = `${partition}/${topic}`;
    this.#retries.delete(key);
    this.#retries.set(key, { topic, partition, offset, attempt });
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      const { session } = this.#registry;
      if (!session) return;
      this.#write(session).catch((error) =>
        this.#logger.debug(this.#name, `Retries could not be noted. ${messageOf(error)}`),
      );
    }, WRITE_DELAY_MS).unref();
  }

  async #write(session: Session): Promise<void> {
    const { group, consumerId } = this.#name;
    const path = paths.child(paths.retries(group), consumerId);
    const data = codecs.retries.encode({ retries: [...this.#retries.values()].slice(-MAX_RETRIES) });
    if (await session.read(path)) return void (await session.write(path, data));
    await session.ensure(paths.retries(group));
    await session.create(path, data, { ephemeral: true });
  }
}
