import { closeSync, openSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { checkValue } from '../lab/check.ts';
import type { Contender } from '../lab/race.ts';
import { profileFlags } from '../lab/settings.ts';
import { BenchPayloads, newRun } from '../load.ts';
import { metaq, metaqScript } from '../systems/metaq.ts';
import { GB, ONE_AT_A_TIME, type Row } from './row.ts';

/** In base64, these make a line of 100 characters. */
const LINE_BYTES = 75;
const LINES_A_WRITE = 10_000;

function writeLines(path: string, count: number): void {
  const payloads = new BenchPayloads(newRun(LINE_BYTES));
  const file = openSync(path, 'w');
  while (payloads.stamped < count) {
    const values = payloads.stamp(payloads.blanks(Math.min(LINES_A_WRITE, count - payloads.stamped)));
    writeSync(file, values.map((value) => `${value.toString('base64')}\n`).join(''));
  }
  closeSync(file);
}

export const pipeRow: Row = {
  name: 'pipe',
  title: 'The command line, through a pipe',
  diskBytes: 2 * GB,
  async measure(lab) {
    const { address } = await lab.server(metaq());
    const cwd = lab.workspace.folder('lines');
    const count = lab.scaled(2_000_000);
    writeLines(join(cwd, 'sent'), count);

    /** Times a shell line in which `"$@"` is the `metaq` command with these arguments. */
    const linesPerSecond = async (line: string, ...args: string[]): Promise<number> => {
      const node = [process.execPath, ...profileFlags(lab.settings, `command-${args[0]}`)];
      const command = [...node, metaqScript(), ...args, '--zookeeper', address];
      const startMs = performance.now();
      await lab.workspace
        .spawn('bash', ['-o', 'pipefail', '-c', line, 'metaq', ...command], { cwd, timeout: 300_000 })
        .succeeded();
      return (count * 1000) / (performance.now() - startMs);
    };
    let trials = 0;
    const commands: Contender = {
      label: 'metaq',
      tunings: [ONE_AT_A_TIME],
      async trial() {
        const topic = `lines-${++trials}`;
        const produced = await linesPerSecond('cat sent | "$@"', 'produce', topic);
        const consumed = await linesPerSecond('"$@" | cat >received', 'consume', topic, '--max', `${count}`);
        const compare = 'export LC_ALL=C; cmp <(sort sent) <(sort received)';
        await lab.workspace.spawn('bash', ['-c', compare], { cwd }).succeeded();
        return { produced, consumed };
      },
    };

    const figureOf = await lab.race([commands], { reading: 'produced', unit: 'lines/s' });
    const check = (command: string, reading: string): ReturnType<typeof checkValue> =>
      checkValue(`metaq ${command} through a pipe`, figureOf(commands, { reading, unit: 'lines/s' }), {
        atLeast: 500_000,
      });
    return { checks: [check('produce', 'produced'), check('consume', 'consumed')] };
  },
};
