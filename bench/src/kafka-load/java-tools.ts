import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { installKafka } from '../../../test/support/apache-kafka.ts';
import { javaCommand } from '../../../test/support/java.ts';
import { BENCH } from '../lab/settings.ts';
import type { Workspace } from '../lab/workspace.ts';
import { locate } from '../systems/programs.ts';
import { type KafkaClient, payloadFile } from './client.ts';

/** Kafka's own scripts start its broker and its tools with these flags, and a size for the heap. */
export const KAFKA_JVM_FLAGS = [
  '-server',
  '-XX:+UseG1GC',
  '-XX:MaxGCPauseMillis=20',
  '-XX:InitiatingHeapOccupancyPercent=35',
  '-XX:+ExplicitGCInvokesConcurrent',
  '-XX:MaxInlineLevel=15',
];

const MIB = 1024 * 1024;
const TOOL_TIMEOUT_MS = 300_000;

/** Throws `Unavailable` without a JDK and Maven, which the installer would otherwise add whatever the options say. */
export function needJava(): void {
  for (const program of ['javac', 'mvn']) locate(program);
}

/** Runs a tool, and resolves to the lines that it printed. Calls must not overlap. */
type RunTool = (tool: string, args: (string | number)[]) => Promise<string[]>;

async function startJvm(workspace: Workspace): Promise<RunTool> {
  needJava();
  const source = join(BENCH, 'kafka-load', 'PerformanceTools.java');
  // The tools' output is parsed, so its numbers must not follow the machine's locale.
  const flags = ['-Xms512M', '-Xmx512M', '-Duser.language=en', '-Duser.country=US', ...KAFKA_JVM_FLAGS];
  const [java = '', ...javaArgs] = javaCommand(await installKafka(), source, flags);
  const jvm = workspace.spawn(java, javaArgs);
  // If the JVM has ended, the end of its output reports that.
  jvm.process.stdin?.on('error', () => {});
  const output = createInterface(jvm.process.stdout as Readable)[Symbol.asyncIterator]();

  return async (tool, args) => {
    jvm.process.stdin?.write(`${[`org.apache.kafka.tools.${tool}`, ...args].join('\t')}\n`);
    const timer = setTimeout(() => jvm.stop('SIGKILL'), TOOL_TIMEOUT_MS);
    const lines: string[] = [];
    let next = await output.next();
    for (; !next.done && next.value !== 'finished'; next = await output.next()) lines.push(next.value);
    clearTimeout(timer);
    if (next.done) throw jvm.failure();
    return lines;
  };
}

async function runTool(workspace: Workspace, ...command: Parameters<RunTool>): Promise<string[]> {
  return (await workspace.shared('java-tools', () => startJvm(workspace)))(...command);
}

function numbersIn(lines: string[], pattern: RegExp): number[] {
  const match = lines.map((line) => pattern.exec(line)).findLast(Boolean);
  if (!match) throw new Error(`Kafka's tool printed no result:\n${lines.join('\n')}`);
  return match.slice(1).map(Number);
}

/** kafka-producer-perf-test and kafka-consumer-perf-test, in one JVM that lasts until the row ends. */
export const javaTools: KafkaClient = {
  label: "Java's tools",

  async produce(workspace, plan) {
    const properties = {
      acks: 'all',
      'compression.type': plan.codec,
      'batch.size': plan.batchBytes,
      'buffer.memory': plan.windowBytes,
      'linger.ms': plan.lingerMs,
      // The default of 1 MiB would let a request hold only one large batch.
      'max.request.size': 4 * MIB,
    };
    const lines = await runTool(workspace, 'ProducerPerformance', [
      ...['--bootstrap-server', plan.bootstrap, '--topic', plan.topic, '--num-records', plan.count],
      // With --record-size, the tool would spend much of its time on drawing a random number for each byte.
      ...['--payload-file', payloadFile(workspace, plan.size)],
      ...['--throughput', plan.perSecond ?? -1, '--warmup-records', plan.warmUpCount ?? 0],
      ...['--command-property', ...Object.entries(properties).map((entry) => entry.join('='))],
    ]);
    const [count = 0, perSecond = 0] = numbersIn(lines, /^(\d+) records sent, ([\d.]+) records.* 99th/);
    // After a warm-up, the last line is that of the steady state. It counts whole milliseconds, and may say 0.
    const [p99Ms = 0] = numbersIn(lines, /(\d+) ms 99th/);
    return { count, perSecond, p99Ms: Math.max(p99Ms, 1) };
  },

  async consume(workspace, plan) {
    const lines = await runTool(workspace, 'ConsumerPerformance', [
      ...['--bootstrap-server', plan.bootstrap, '--topic', plan.topic, '--num-records', plan.count],
      ...['--group', randomUUID(), '--fetch-size', plan.fetchBytes, '--timeout', 30_000],
      ...['--command-property', 'max.poll.records=10000'],
    ]);
    // The last columns are MiB, MiB/s, messages, messages/s, ms to join, ms to fetch, and both rates while fetching.
    const [mebibytes = 0, count = 0, perSecond = 0] = numbersIn(
      lines,
      /, ([\d.]+), \S+, (\d+), \S+, \d+, \d+, \S+, ([\d.]+)$/,
    );
    return { count, bytes: mebibytes * MIB, perSecond };
  },
};
