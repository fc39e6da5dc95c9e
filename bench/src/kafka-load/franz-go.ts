import { join } from 'node:path';
import { BENCH } from '../lab/settings.ts';
import type { Workspace } from '../lab/workspace.ts';
import { locate } from '../systems/programs.ts';
import { type KafkaClient, payloadFile } from './client.ts';

const TIMEOUT_MS = 300_000;

async function build(workspace: Workspace): Promise<string> {
  const program = join(workspace.folder('franz-go'), 'franz-go');
  const cwd = join(BENCH, 'kafka-load', 'franz-go');
  await workspace.spawn(locate('go'), ['build', '-buildvcs=false', '-o', program], { cwd }).succeeded();
  return program;
}

async function run<Result>(workspace: Workspace, command: string, plan: object): Promise<Result> {
  const program = await workspace.shared('franz-go', () => build(workspace));
  const client = workspace.spawn(program, [command, JSON.stringify(plan)], { timeout: TIMEOUT_MS });
  await client.succeeded();
  return JSON.parse(client.output);
}

/** The program in bench/kafka-load/franz-go, in a fresh process for each trial. */
export const franzGo: KafkaClient = {
  label: 'franz-go',
  produce: (workspace, plan) =>
    run(workspace, 'produce', { ...plan, payloadFile: payloadFile(workspace, plan.size) }),
  consume: (workspace, plan) => run(workspace, 'consume', plan),
};
