/**
 * A driver is a small program around one Kafka client. It leaves the client's settings at their defaults, except that a
 * new group starts at the earliest offset. It fails with a status other than 0. Its one argument is a command:
 *
 * - `create` creates the topic.
 * - `produce` sends the messages of each line of its input, and prints `sent` once they are acknowledged.
 * - `consume` joins the group until its input ends. It prints `assigned PARTITION`, `revoked PARTITION` and
 *   `message PARTITION OFFSET MESSAGE`.
 * - `transact` commits a transaction, and `share` joins a share group.
 *
 * A message is written `KEY,VALUE,TRACE`, where the last is the value of the header `trace`.
 */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { type TestContext, vi } from 'vitest';

/** A driver's environment variables. */
export interface DriverSettings {
  BOOTSTRAP?: string;
  /** Turns on TLS and SASL/PLAIN. */
  CA_FILE?: string;
  LOGIN?: string;
  PASSWORD?: string;
  /** This is also the name of the group and of the transactional producer. */
  TOPIC?: string;
  PARTITIONS?: string;
  CODEC?: string;
  COOPERATIVE?: 'yes';
  INSTANCE_ID?: string;
  GROUP_PROTOCOL?: 'consumer';
}

/** One running driver, and all that it has reported. It is killed when its test ends. */
export class Driver {
  readonly partitions = new Set<number>();
  readonly revoked: number[] = [];
  readonly received: { partition: number; offset: number; message: string }[] = [];
  /** Resolves to the exit status. */
  readonly ended: Promise<number | null>;
  stderr = '';
  #linesSent = 0;
  readonly #child;

  constructor([file, ...args]: string[], settings: DriverSettings, test: TestContext) {
    const { PATH, HOME, JAVA_HOME } = process.env;
    this.#child = spawn(file, args, { env: { PATH, HOME, JAVA_HOME, LC_ALL: 'C.UTF-8', ...settings } });
    this.ended = once(this.#child, 'close').then(([status]) => status);
    this.#child.stdin.on('error', () => {});
    this.#child.stderr.setEncoding('utf8').on('data', (text) => {
      this.stderr += text;
    });
    createInterface(this.#child.stdout).on('line', (line) => this.#record(line));
    test.onTestFinished(() => void this.#child.kill('SIGKILL'));
    test.onTestFailed(() => {
      if (this.stderr)
        console.error(`"${args.at(-1)}" in "${test.task.name}" printed:\n${this.stderr.slice(-3000)}`);
    });
  }

  /** Resolves once the messages are acknowledged. */
  async send(messages: string[]) {
    const expected = this.#linesSent + 1;
    this.#child.stdin.write(`${messages.join(' ')}\n`);
    await until([this], () => {
      if (this.#linesSent < expected) throw new Error('The messages were not acknowledged.');
    });
  }

  /** Ends the driver's input, and waits for it to succeed. */
  async finish() {
    this.#child.stdin.end();
    const status = await this.ended;
    if (status !== 0) throw new Error(`The driver ended with status ${status}.`);
  }

  #record(line: string) {
    const [event, ...fields] = line.split(' ');
    const partition = Number(fields[0]);
    if (event === 'sent') this.#linesSent++;
    else if (event === 'assigned') this.partitions.add(partition);
    else if (event === 'message')
      this.received.push({ partition, offset: Number(fields[1]), message: fields[2] });
    else if (event === 'revoked') {
      this.partitions.delete(partition);
      this.revoked.push(partition);
    }
  }
}

/** Waits until `check` stops throwing, and fails early if one of the drivers ends. */
export async function until(drivers: Driver[], check: () => unknown) {
  const ends = drivers.map(async ({ ended }) => {
    throw new Error(`A driver ended too early, with status ${await ended}.`);
  });
  await Promise.race([vi.waitFor(check, { timeout: 90_000 }), ...ends]);
}
