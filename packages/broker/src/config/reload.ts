import { isDeepStrictEqual } from 'node:util';
import { Mutex } from '@metaq/common/async';
import { type Logger, MetaqError, messageOf, type ReplyOf } from '@metaq/common/protocol';
import { type BrokerConfig, checkStartable } from './index.ts';

export type Reloaded = ReplyOf<'reload'>;

/** A part of the broker that can take new settings without a restart. */
export interface Reloadable {
  /** This part applies these keys of [system] and [zookeeper], and these other sections, so they need no restart. */
  readonly covers: readonly string[];
  /** Makes every check that can refuse `config`, such as reading the files that it names, and changes nothing. */
  prepare(config: BrokerConfig): Promise<PreparedReload> | PreparedReload;
}

export interface PreparedReload {
  /** Each line describes one change, and holds no secret. */
  changes: string[];
  apply(): unknown;
}

/** Reads server.ini again. Every part accepts the file before any part takes it, so a bad one changes nothing. */
export class ConfigReloader {
  readonly #started: BrokerConfig;
  readonly #read: (() => Promise<BrokerConfig>) | undefined;
  readonly #logger: Logger;
  readonly #parts: Reloadable[] = [];
  readonly #mutex = new Mutex();

  constructor(started: BrokerConfig, read: (() => Promise<BrokerConfig>) | undefined, logger: Logger) {
    this.#started = started;
    this.#read = read;
    this.#logger = logger;
  }

  add(...parts: Reloadable[]): void {
    this.#parts.push(...parts);
  }

  /** Reloads the settings, and logs the changes or the failure. */
  reload(): Promise<Reloaded> {
    const done = this.#mutex.run(() => this.#reload());
    done.catch((error) => this.#logger.error({}, `Could not reload. ${messageOf(error)}`));
    return done;
  }

  async #reload(): Promise<Reloaded> {
    if (!this.#read) throw new MetaqError('INVALID_CONFIG', 'This broker has no settings to read again.');
    const config = await this.#read();
    checkStartable(config);
    const prepared = await Promise.all(this.#parts.map(async (part) => part.prepare(config)));
    for (const { apply } of prepared) await apply();

    const covered = this.#parts.flatMap(({ covers }) => covers);
    const needsRestart = differences(flattened(this.#started), flattened(config)).filter(
      (key) => !covered.includes(key),
    );
    const changes = prepared.flatMap(({ changes }) => changes);
    this.#logger.info({ changes }, 'The settings have been reloaded');
    if (needsRestart.length > 0)
      this.#logger.warn(
        { keys: needsRestart },
        'These settings have changed, and take effect at the next start',
      );
    return { changes, needsRestart };
  }
}

/** Returns the keys whose values differ between the two objects. */
export function differences(before: object, after: object): string[] {
  const [left, right] = [new Map(Object.entries(before)), new Map(Object.entries(after))];
  return [...new Set([...left.keys(), ...right.keys()])].filter(
    (key) => !isDeepStrictEqual(left.get(key), right.get(key)),
  );
}

function flattened({ system, zookeeper, topics, tls, users }: BrokerConfig): object {
  return { ...system, ...zookeeper, '[topic]': topics, '[tls]': tls, '[user]': users };
}
