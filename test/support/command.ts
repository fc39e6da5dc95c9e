import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, vi } from 'vitest';

export const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url));
export const COMMAND = join(CHECKOUT, 'dist/cli.js');

const children = [];
const folders = [];

afterAll(() => {
  for (const child of children) child.kill('SIGKILL');
  for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
});

/** A folder that is removed after the test file. */
export function scratchFolder() {
  folders.push(mkdtempSync(join(tmpdir(), 'metaq-test-')));
  return folders.at(-1);
}

/** Starts the built `metaq` command. */
export function startCommand(args, options) {
  return startProgram(COMMAND, args, options);
}

/** Starts a Node program, and keeps what it writes. */
export function startProgram(file, args, options = {}) {
  const child = spawn(process.execPath, [file, ...args], options);
  children.push(child);
  const chunks = [];
  let stderr = '';
  child.stdin.on('error', () => {});
  child.stdout.on('data', (chunk) => chunks.push(chunk));
  child.stderr.setEncoding('utf8').on('data', (text) => {
    stderr += text;
  });
  const output = () => {
    const bytes = Buffer.concat(chunks);
    return { bytes, stdout: bytes.toString(), stderr };
  };
  return {
    child,
    ended: once(child, 'close').then(([status, signal]) => ({ status, signal, ...output() })),
    /** Resolves to the match, once either stream has shown it. */
    shows: (pattern) =>
      vi.waitFor(
        () => {
          const text = output().stdout + stderr;
          const match = pattern.exec(text);
          if (!match) throw new Error(`Expected ${pattern} in:\n${text}`);
          return match;
        },
        { timeout: 45_000 },
      ),
  };
}

/** Runs the built `metaq` command to its end. */
export function runCommand(args, { input = '', ...options } = {}) {
  const { child, ended } = startCommand(args, options);
  child.stdin.end(input);
  return ended;
}
