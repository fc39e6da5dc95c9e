import { type FileHandle, mkdir, mkdtemp, open, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { Mutex } from '@metaq/common/async';
import { tryLock } from '@metaq/common/locks';
import { MetaqError } from '@metaq/common/protocol';
import { HOST, reservePort } from '../ports.ts';
import type { Launcher, RunningServer } from './launcher.ts';
import { launchServer, type ServerSettings } from './server.ts';
import { chooseSource, type SourceOptions } from './source.ts';

export interface ZooKeeperOptions extends SourceOptions, ServerSettings {
  /** The folder that keeps ZooKeeper's data between runs. The default is a temporary one that `close` removes. */
  dataPath?: string;
  /** The default is any free port. */
  port?: number;
}

export interface LocalZooKeeper extends AsyncDisposable {
  /** The server's connect string. */
  readonly address: string;
  /**
   * `shared` means the server that METAQ_LOCAL_ZOOKEEPER names. It cannot be stopped, and each user needs its own root.
   */
  readonly source: 'installed' | 'docker' | 'shared';
  /** The process id, while the server runs as a child process. */
  readonly pid: number | undefined;
  stop(): Promise<void>;
  /** Starts the server again, on the same port and data. */
  start(): Promise<void>;
  close(): Promise<void>;
}

const MAX_PORT_ATTEMPTS = 20;

/** Starts a real ZooKeeper on loopback. An installed one ends with this process, and a container some time after. */
export async function startZooKeeper(options: ZooKeeperOptions = {}): Promise<LocalZooKeeper> {
  const source = await chooseSource(options);
  if (typeof source === 'string') return sharedZooKeeper(source);

  const { dataPath } = options;
  const folder =
    dataPath === undefined ? await mkdtemp(join(tmpdir(), 'metaq-zookeeper-')) : resolve(dataPath);
  const zookeeper = new LocalZooKeeperServer(source, folder, await lockFolder(folder), options);
  try {
    await source.removeOrphan?.(folder);
    await zookeeper.start();
    return zookeeper;
  } catch (error) {
    await zookeeper.close();
    throw error;
  }
}

/** Locks the data folder. ZooKeeper does not, and two servers would overwrite each other's log. */
async function lockFolder(folder: string): Promise<FileHandle> {
  await mkdir(folder, { recursive: true });
  const lock = await open(join(folder, 'lock'), 'w');
  if (tryLock(lock.fd)) return lock;
  await lock.close();
  throw new MetaqError(
    'START_REFUSED',
    `Another local cluster is using ${folder}. Stop it, or choose another data folder.`,
  );
}

/** Owns a ZooKeeper server that this process started, and the lock on its folder. Starts and stops never overlap. */
class LocalZooKeeperServer implements LocalZooKeeper {
  readonly #launcher: Launcher;
  readonly #folder: string;
  readonly #lock: FileHandle;
  readonly #options: ZooKeeperOptions;
  readonly #mutex = new Mutex();
  #port: number | undefined;
  #server: RunningServer | undefined;
  #closed = false;

  constructor(launcher: Launcher, folder: string, lock: FileHandle, options: ZooKeeperOptions) {
    this.#launcher = launcher;
    this.#folder = folder;
    this.#lock = lock;
    this.#options = options;
    this.#port = options.port || undefined;
  }

  get address(): string {
    return `${HOST}:${this.#port}`;
  }

  get source(): Launcher['source'] {
    return this.#launcher.source;
  }

  get pid(): number | undefined {
    return this.#server?.pid;
  }

  start(): Promise<void> {
    return this.#mutex.run(async () => {
      if (this.#closed) throw new MetaqError('CLOSED', 'The local ZooKeeper was closed.');
      this.#server ??= await this.#launch();
    });
  }

  stop(): Promise<void> {
    return this.#mutex.run(async () => {
      await this.#server?.stop();
      this.#server = undefined;
    });
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.stop();
    await this.#lock.close();
    if (this.#options.dataPath === undefined) await rm(this.#folder, { recursive: true, force: true });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #launch(): Promise<RunningServer> {
    for (let attempt = 1; ; attempt++) {
      const port = this.#port ?? (await reservePort());
      const server = await launchServer(this.#launcher, this.#folder, port, this.#options);
      if (server !== undefined) {
        this.#port = port;
        void server.exited.then(() => {
          if (this.#server === server) this.#server = undefined;
        });
        return server;
      }
      if (this.#port !== undefined || attempt === MAX_PORT_ATTEMPTS) {
        throw new MetaqError(
          'START_REFUSED',
          `The local ZooKeeper cannot listen on ${HOST}:${port}, which is in use. Stop what holds it, or choose another port.`,
          { cause: { code: 'EADDRINUSE' } },
        );
      }
    }
  }
}

function sharedZooKeeper(address: string): LocalZooKeeper {
  const refuse = async (): Promise<void> => {
    throw new MetaqError(
      'INVALID_OPTION',
      `The ZooKeeper at ${address} comes from METAQ_LOCAL_ZOOKEEPER, so it cannot be stopped or started. Ask for an exclusive one.`,
    );
  };
  const close = async (): Promise<void> => {};
  const methods = { stop: refuse, start: refuse, close, [Symbol.asyncDispose]: close };
  return { address, source: 'shared', pid: undefined, ...methods };
}
