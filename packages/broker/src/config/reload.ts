import { isDeepStrictEqual } from 'node:util';
import { type Logger, MetaqError, messageOf, type ReplyOf } from '@metaq/common/protocol';
import { Serial } from '../serial.ts';
import { type BrokerConfig, checkStartable } from './index.ts';

export type Reloaded = ReplyOf<'reload'>;

/** Something that can take new settings while the broker runs. */
export interface Reloadable {
  /** The keys of [system] and [zookeeper], and the other sections, that need no restart because of it. */
  readonly covers: readonly string[];
  /** Does all that can refuse `config`, such as reading the files that it names, and changes nothing. */
  prepare(config: BrokerConfig): Promise<PreparedReload> | PreparedReload;
}

export interface PreparedReload {
  /** A line for each difference, with no secret in it. */
  changes: string[];
  apply(): unknown;
}

/** Reads server.ini again. Every part accepts the file before any part takes it, so a bad one changes nothing. */
export class Reloader {
  readonly #started: BrokerConfig;
  readonly #read: (() => Promise<BrokerConfig>) | undefined;
  readonly #logger: Logger;
  readonly #parts: Reloadable[] = [];
  readonly #serial = new Serial();

  constructor(started: BrokerConfig, read: (() => Promise<BrokerConfig>) | undefined, logger: Logger) {
    this.#started = started;
    this.#read = read;
    this.#logger = logger;
  }

  add(part: Reloadable): void {
    this.#parts.push(part);
  }

  /** It logs the outcome, a failure too. */
  reload(): Promise<Reloaded> {
    const done = this.#serial.run(() => this.#reload());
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

/** The keys whose values differ. */
export function differences(before: object, after: object): string[] {
  const [left, right] = [new Map(Object.entries(before)), new Map(Object.entries(after))];
  return [...new Set([...left.keys(), ...right.keys()])].filter(
    (key) => !isDeepStrictEqual(left.get(key), right.get(key)),
  );
}

function flattened({ system, zookeeper, topics, tls, users }: BrokerConfig): object {
  return { ...system, ...zookeeper, '[topic]': topics, '[tls]': tls, '[user]': users };
}
