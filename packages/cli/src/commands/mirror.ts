import { type MirrorOptions, startMirror } from '@metaq/admin';
import { accessFromEnvironment } from '@metaq/common/client';
import { quote } from '@metaq/common/protocol';
import { stopRequested, unlessStopped } from '../stop-signal.ts';
import { counted } from '../table.ts';
import { print, tell } from '../terminal.ts';

interface CommandOptions extends Pick<MirrorOptions, 'group' | 'from'> {
  zookeeper?: string;
  to: string;
  json?: boolean;
}

const PROGRESS_MS = 5000;

export async function mirror(topics: string[], options: CommandOptions): Promise<void> {
  const { zookeeper, to, group, from, json } = options;
  const stop = stopRequested();
  const target = { zookeeper: to, ...accessFromEnvironment('METAQ_TO') };
  const starting = startMirror({ source: { zookeeper }, target, topics, group, from });
  const running = await unlessStopped(starting, stop);
  tell(`Mirroring in the group ${quote(running.group)}.`);
  let told = 0;
  const progress = setInterval(() => {
    if (running.copied > told) tell(`${counted(running.copied, 'message')} copied.`);
    told = running.copied;
  }, PROGRESS_MS);
  await stop;
  clearInterval(progress);
  await running.close();
  const { copied } = running;
  print(json ? JSON.stringify({ group: running.group, copied }) : `${counted(copied, 'message')} copied.`);
}
