import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type ConfigObject, formatIni, loadConfig } from '@metaq/broker/config';
import { MetaqError, MIB } from '@metaq/common/protocol';
import { BrokerProcess, type Ports } from './broker-process.ts';
import { type Settings, withSettings } from './settings.ts';

/** A broker in a process of its own. */
export interface LocalBroker {
  readonly brokerId: number;
  readonly port: number;
  readonly httpPort: number;
  /** While it runs. */
  readonly pid: number | undefined;
  /** Its server.ini. */
  readonly configFile: string;
  /** `<dataPath>/broker-<brokerId>` */
  readonly dataFolder: string;
  /** What it has logged, a JSON object a line, over all of its runs: the last few megabytes. */
  readonly log: string;
  /** Resolves when the current run ends: to its exit status, or to null if a signal ended it. */
  readonly exited: Promise<number | null>;
  /** Ends it as a crash would. */
  kill(): Promise<void>;
  /** Stops it cleanly. */
  stop(): Promise<void>;
  /** Stops it if it runs, and starts it on the same ports and data. `flags` are those of `metaq broker`. */
  restart(changes?: Settings, flags?: string[]): Promise<void>;
}

const KEPT_LOG_LENGTH = 4 * MIB;

export class ClusterBroker implements LocalBroker {
  readonly brokerId: number;
  readonly configFile: string;
  dataFolder = '';
  log = '';
  readonly #onLogLine: ((line: string) => void) | undefined;
  #settings: ConfigObject;
  #ports: Ports | undefined;
  #process: BrokerProcess | undefined;
  #closed = false;

  constructor(folder: string, settings: ConfigObject, onLogLine?: (line: string) => void) {
    this.brokerId = Number(settings.system?.brokerId);
    this.configFile = join(folder, `server-${this.brokerId}.ini`);
    this.#settings = settings;
    this.#onLogLine = onLogLine;
  }

  get port(): number {
    return this.#ports?.port ?? 0;
  }

  get httpPort(): number {
    return this.#ports?.httpPort ?? 0;
  }

  get pid(): number | undefined {
    return this.#process?.pid;
  }

  get exited(): Promise<number | null> {
    return this.#process?.exited ?? Promise.resolve(null);
  }

  async kill(): Promise<void> {
    await this.#process?.kill();
  }

  async stop(): Promise<void> {
    if ((await this.#process?.stop()) === false) {
      throw new MetaqError('TIMEOUT', `Broker ${this.brokerId} did not stop when asked, and was killed.`);
    }
  }

  async restart(changes?: Settings, flags: string[] = []): Promise<void> {
    const settings = withSettings(this.#settings, changes);
    const { system } = await loadConfig(settings);
    await this.stop();
    if (this.#closed) throw new MetaqError('CLOSED', 'The local cluster was closed.');
    if (this.pid !== undefined) {
      throw new MetaqError('START_REFUSED', `Broker ${this.brokerId} is being restarted already.`);
    }
    writeFileSync(this.configFile, formatIni(settings));
    this.#settings = settings;
    this.dataFolder = join(system.dataPath, `broker-${this.brokerId}`);

    // The ports stay out of the file, so that a copy of it starts beside this broker.
    const ports = this.#ports && [
      `--set=serverPort=${system.serverPort || this.port}`,
      `--set=dashboardHttpPort=${system.dashboardHttpPort || this.httpPort}`,
    ];
    const args = ['--config', this.configFile, ...(ports ?? []), ...flags];
    this.#process = new BrokerProcess(args, (line) => this.#record(line));
    this.#ports = await this.#process.ready;
  }

  /** After this, a restart that is under way starts nothing. */
  close(how: 'stop' | 'kill'): Promise<void> {
    this.#closed = true;
    return this[how]();
  }

  #record(line: string): void {
    this.log += `${line}\n`;
    if (this.log.length > 2 * KEPT_LOG_LENGTH) {
      this.log = this.log.slice(this.log.indexOf('\n', KEPT_LOG_LENGTH) + 1);
    }
    this.#onLogLine?.(line);
  }
}
