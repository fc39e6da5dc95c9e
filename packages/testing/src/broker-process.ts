import { type ChildProcess, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { clearTimeout, setTimeout } from '@metaq/common/async';
import { MetaqError } from '@metaq/common/protocol';

/** What `metaq broker --supervised` sends to its parent once it serves. */
export interface Ports {
  port: number;
  httpPort: number;
}

// The build puts this code beside the command. From source, it uses the last build.
const COMMAND = fileURLToPath(
  new URL(import.meta.url.endsWith('.ts') ? '../../../dist/cli.js' : './cli.js', import.meta.url),
);
const STOP_TIMEOUT_MS = 30_000;

/** One run of `metaq broker`. It ends by itself when this process does, however that happens. */
export class BrokerProcess {
  /** Rejects, with the broker's own words, if it ends without having served. */
  readonly ready: Promise<Ports>;
  /** Its exit status, or null if a signal ended it. */
  readonly exited: Promise<number | null>;
  readonly #child: ChildProcess;

  constructor(args: string[], onLogLine: (line: string) => void) {
    const child = spawn(process.execPath, [COMMAND, 'broker', '--supervised', ...args], {
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
      // Ctrl-C then reaches only the parent, which stops the cluster in order.
      detached: true,
      windowsHide: true,
    });
    this.#child = child;

    let complaint = '';
    const take = (line: string): void => {
      if (!line.startsWith('{')) complaint += `${line.replace(/^metaq: /, '')}\n`;
      onLogLine(line);
    };
    createInterface({ input: child.stderr as Readable }).on('line', take);
    child.on('error', (error) => take(error.message));

    this.exited = new Promise((resolve) => child.on('close', resolve));
    this.ready = new Promise((resolve, reject) => {
      child.once('message', resolve);
      child.on('close', (status, signal) => {
        const cause = complaint.trim() || `It ended with ${signal ?? `status ${status}`}.`;
        reject(new MetaqError('START_REFUSED', `A local broker did not start. ${cause}`));
      });
    });
  }

  get pid(): number | undefined {
    return this.#child.exitCode === null && this.#child.signalCode === null ? this.#child.pid : undefined;
  }

  async kill(): Promise<void> {
    this.#child.kill('SIGKILL');
    await this.exited;
  }

  /** Asks it to stop, and kills it if it does not. Resolves to whether it stopped when asked. */
  async stop(): Promise<boolean> {
    this.#child.kill('SIGTERM');
    // A test may have frozen it.
    if (process.platform !== 'win32') this.#child.kill('SIGCONT');
    const deadline = setTimeout(() => this.#child.kill('SIGKILL'), STOP_TIMEOUT_MS);
    const wasRunning = this.pid !== undefined;
    await this.exited;
    clearTimeout(deadline);
    return !wasRunning || this.#child.signalCode !== 'SIGKILL';
  }
}
