import { createInterface } from 'node:readline';
import { Writable } from 'node:stream';
import { hashPassword } from '@metaq/broker';
import { MAX_PASSWORD_BYTES } from '@metaq/common/protocol';
import { print } from '../terminal.ts';

export async function printPasswordHash(): Promise<void> {
  print(await hashPassword(await (process.stdin.isTTY ? askUnseen() : readPiped())));
}

/** All of the input but a last line break, as `passwordFile` is read. */
async function readPiped(): Promise<string> {
  let text = '';
  for await (const chunk of process.stdin.setEncoding('utf8')) {
    text += chunk;
    if (text.length > 2 * MAX_PASSWORD_BYTES) break;
  }
  return text.replace(/\r?\n$/, '');
}

async function askUnseen(): Promise<string> {
  const nowhere = new Writable({ write: (_chunk, _encoding, done) => done() });
  const lines = createInterface({ input: process.stdin, output: nowhere, terminal: true });
  process.stderr.write('Password: ');
  const { value = '' } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  process.stderr.write('\n');
  return value;
}
