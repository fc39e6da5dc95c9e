import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { basename } from 'node:path';
import { until } from './until.ts';

const KEPT_OUTPUT_CHARS = 4000;

const running = new Set<Child>();
process.on('exit', () => {
  for (const child of running) void child.stop('SIGKILL');
});

/** A process that leads its own group, so that its children end with it. None outlives the benchmark. */
export class Child {
  readonly name: string;
  readonly process: ChildProcess;
  /** Resolves to the exit code, or to null after a signal or a failure to start. */
  readonly ended: Promise<number | null>;
  #output = '';

  constructor(command: string, args: string[], options: SpawnOptions = {}) {
    this.name = basename(command);
    this.process = spawn(command, args, { detached: true, ...options });
    const note = (text: unknown): void => {
      this.#output = `${this.#output}${text}`.slice(-KEPT_OUTPUT_CHARS);
    };
    this.process.stdout?.on('data', note);
    this.process.stderr?.on('data', note);
    this.process.on('error', note);
    running.add(this);
    this.ended = new Promise((resolve) => {
      this.process.on('close', (code) => {
        running.delete(this);
        resolve(code);
      });
    });
  }

  /** The end of what it has printed. */
  get output(): string {
    return this.#output;
  }

  failure(): Error {
    const cause = /^[\w.]*(Error|Exception)\b.*/m.exec(this.#output)?.[0] ?? `${this.name} ended early.`;
    return new Error(`${cause}\n${this.#output.trim()}`);
  }

  async succeeded(): Promise<void> {
    if ((await this.ended) !== 0) throw this.failure();
  }

  ready(isReady: () => boolean | Promise<boolean>): Promise<void> {
    return until(`${this.name} to be ready`, () => {
      if (!running.has(this)) throw this.failure();
      return isReady();
    });
  }

  async stop(signal: NodeJS.Signals = 'SIGTERM'): Promise<void> {
    try {
      if (running.has(this) && this.process.pid) process.kill(-this.process.pid, signal);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
    }
    await this.ended;
  }
}
