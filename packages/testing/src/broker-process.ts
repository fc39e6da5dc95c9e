import { type ChildProcess, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { clearTimeout, setTimeout } from '@metaq/common/async';
import { MetaqError } from '@metaq/common/protocol';

/** `metaq broker --supervised` sends these ports to its parent process once it accepts clients. */
export interface Ports {
  port: number;
  kafkaPort?: number;
  httpPort: number;
}

// In the build, cli.js is in the same folder as this code. When run from source, this uses the last build.
const COMMAND = fileURLToPath(
  new URL(import.meta.url.endsWith('.ts') ? '../../../dist/cli.js' : './cli.js', import.meta.url),
);
const STOP_TIMEOUT_MS = 30_000;

/** Owns one `metaq broker` child process. The child exits when this process ends, even if this one is killed. */
export class BrokerProcess {
  /** Resolves once the broker accepts clients. It rejects with the broker's error output if the broker exits first. */
  readonly ready: Promise<Ports>;
  /** Resolves to the broker's exit status, or to null if a signal ended it. */
  readonly exited: Promise<number | null>;
  readonly #child: ChildProcess;

  constructor(args: string[], onLogLine: (line: string) => void) {
    const child = spawn(process.execPath, [COMMAND, 'broker', '--supervised', ...args], {
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
      // In its own process group the broker does not get Ctrl-C, so the parent can stop the cluster in order.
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

  /** Sends SIGTERM, and SIGKILL after a timeout. Resolves to false if the broker had to be killed. */
  async stop(): Promise<boolean> {
    this.#child.kill('SIGTERM');
    // A test may have paused the broker with SIGSTOP, and a paused process cannot handle SIGTERM.
    if (process.platform !== 'win32') this.#child.kill('SIGCONT');
    const deadline = setTimeout(() => this.#child.kill('SIGKILL'), STOP_TIMEOUT_MS);
    const wasRunning = this.pid !== undefined;
    await this.exited;
    clearTimeout(deadline);
    return !wasRunning || this.#child.signalCode !== 'SIGKILL';
  }
}
