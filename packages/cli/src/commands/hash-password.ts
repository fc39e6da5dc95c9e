import { createInterface } from 'node:readline';
import { Writable } from 'node:stream';
import { hashPassword, passwordIn } from '@metaq/broker';
import { MAX_PASSWORD_BYTES } from '@metaq/common/protocol';
import { print } from '../terminal.ts';

export async function printPasswordHash(): Promise<void> {
  print(await hashPassword(passwordIn(await (process.stdin.isTTY ? promptWithoutEcho() : readPiped()))));
}

/** Reads the password from a pipe. It drops a byte-order mark, as the broker does for a `passwordFile`. */
async function readPiped(): Promise<string> {
  let bytes = Buffer.alloc(0);
  for await (const chunk of process.stdin) {
    bytes = Buffer.concat([bytes, chunk]);
    if (bytes.length > 2 * MAX_PASSWORD_BYTES) break;
  }
  return new TextDecoder().decode(bytes);
}

async function promptWithoutEcho(): Promise<string> {
  const nowhere = new Writable({ write: (_chunk, _encoding, done) => done() });
  const lines = createInterface({ input: process.stdin, output: nowhere, terminal: true });
  process.stderr.write('Password: ');
  const { value = '' } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  process.stderr.write('\n');
  return value;
}
