import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type ConfigObject, formatIni, loadConfig } from '@metaq/broker/config';
import { MetaqError, MIB } from '@metaq/common/protocol';
import { BrokerProcess, type Ports } from './broker-process.ts';
import { type LocalBroker, untilInSync } from './local-broker.ts';
import { reservePort } from './ports.ts';
import { type Settings, withSettings } from './settings.ts';

const KEPT_LOG_LENGTH = 4 * MIB;

/** Keeps a local broker's settings, ports and log across the processes that its restarts create. */
export class RestartableBroker implements LocalBroker {
  readonly brokerId: number;
  readonly replicaId: number;
  readonly configFile: string;
  port = 0;
  kafkaPort = 0;
  httpPort = 0;
  dataFolder = '';
  hasTls = false;
  log = '';
  readonly #onLogLine: (line: string) => void;
  #settings: ConfigObject;
  #process: BrokerProcess | undefined;
  #closed = false;

  /** `ports` apply where the settings name no port. A port of 0 means any free one. */
  constructor(
    folder: string,
    settings: ConfigObject,
    ports: Ports | undefined,
    onLogLine: (line: string) => void,
  ) {
    Object.assign(this, ports);
    this.brokerId = Number(settings.system?.brokerId);
    this.replicaId = Number(settings.system?.replicaId ?? 0);
    this.configFile = join(folder, `server-${this.#suffix}.ini`);
    this.#settings = settings;
    this.#onLogLine = onLogLine;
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
    const { system, tls } = await loadConfig(settings);
    const port = system.serverPort || this.port || (await reservePort());
    const httpPort = system.dashboardHttpPort || this.httpPort || (await reservePort());
    const kafkaPort =
      system.kafkaPort === undefined
        ? 0
        : Number(system.kafkaPort) || this.kafkaPort || (await reservePort());
    await this.stop();
    if (this.#closed) throw new MetaqError('CLOSED', 'The local cluster was closed.');
    if (this.pid !== undefined) {
      throw new MetaqError('START_REFUSED', `Broker ${this.brokerId} is being restarted already.`);
    }
    writeFileSync(this.configFile, formatIni(settings));
    this.#settings = settings;
    this.hasTls = tls !== undefined;
    this.dataFolder = join(system.dataPath, `broker-${this.#suffix}`);

    // The ports are passed as flags, so that another broker can be started from the same file without a clash.
    const ports = [`--set=serverPort=${port}`, `--set=dashboardHttpPort=${httpPort}`];
    if (kafkaPort) ports.push(`--set=kafkaPort=${kafkaPort}`);
    const args = ['--config', this.configFile, ...ports, ...flags];
    this.#process = new BrokerProcess(args, (line) => this.#record(line));
    Object.assign(this, await this.#process.ready);
  }

  inSync(): Promise<void> {
    return untilInSync(this);
  }

  /** Ends the broker for good. A restart that is in progress will not start a new process. */
  close(how: 'stop' | 'kill'): Promise<void> {
    this.#closed = true;
    return this[how]();
  }

  get #suffix(): string {
    return this.replicaId > 0 ? `${this.brokerId}-${this.replicaId}` : `${this.brokerId}`;
  }

  #record(line: string): void {
    this.log += `${line}\n`;
    if (this.log.length > 2 * KEPT_LOG_LENGTH) {
      this.log = this.log.slice(this.log.indexOf('\n', KEPT_LOG_LENGTH) + 1);
    }
    this.#onLogLine(line);
  }
}
