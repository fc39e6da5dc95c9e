// Preloaded into a broker: every sync, and every write to a file opened for synchronous writes, takes
// 2 ms longer. On a slow disk each also holds one of libuv's threads, so only that many wait at once.
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { setTimeout } from 'node:timers/promises';
import { SYNC_DELAY_MS } from './sync-delay.ts';

// biome-ignore lint/suspicious/noExplicitAny: one wrapper serves functions of every signature.
type Call = (this: any, ...args: any[]) => any;

const synchronousFiles = new Set<number>();
const queuedForThread: (() => void)[] = [];
let freeThreads = Number(process.env.UV_THREADPOOL_SIZE ?? 4);

async function delay(): Promise<void> {
  if (freeThreads > 0) freeThreads--;
  else await new Promise<void>((resolve) => queuedForThread.push(resolve));
  // Timers count whole milliseconds of the event loop's clock, so one can fire early.
  const endMs = performance.now() + SYNC_DELAY_MS;
  for (let waitMs = SYNC_DELAY_MS; performance.now() < endMs; waitMs = 1) await setTimeout(waitMs);
  const next = queuedForThread.shift();
  if (next) next();
  else freeThreads++;
}

function block(): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, SYNC_DELAY_MS);
}

function noteOpened(file: number, flags: unknown): void {
  const isSynchronous = typeof flags === 'number' ? flags & fs.constants.O_DSYNC : /s/.test(`${flags ?? ''}`);
  if (isSynchronous) synchronousFiles.add(file);
  else synchronousFiles.delete(file);
}

/** The copied properties include those that tell `promisify` what to resolve to. */
function wrap(owner: object, name: string, wrapper: (original: Call) => Call): void {
  const original: Call = Reflect.get(owner, name);
  const wrapped = Object.defineProperties(wrapper(original), Object.getOwnPropertyDescriptors(original));
  Reflect.set(owner, name, wrapped);
}

const handle = await fs.promises.open(process.execPath);
const fileHandles: object = Object.getPrototypeOf(handle);
await handle.close();

/** Slows a call's three forms: with a callback, blocking, and as a method of a FileHandle. */
function slow(name: string, method: string, applies: (file: number) => boolean): void {
  wrap(fs, name, (original) => (file, ...args) => {
    if (!applies(file)) return original(file, ...args);
    const done = args.pop();
    return original(file, ...args, (...results: unknown[]) => delay().then(() => done(...results)));
  });
  wrap(fs, `${name}Sync`, (original) => (file, ...args) => {
    if (applies(file)) block();
    return original(file, ...args);
  });
  wrap(
    fileHandles,
    method,
    (original) =>
      function (...args) {
        const result = original.apply(this, args);
        return applies(this.fd) ? result.finally(delay) : result;
      },
  );
}

slow('fsync', 'sync', () => true);
slow('fdatasync', 'datasync', () => true);
slow('write', 'write', (file) => synchronousFiles.has(file));
slow('writev', 'writev', (file) => synchronousFiles.has(file));

wrap(fs, 'open', (original) => (...args) => {
  const done = args.pop();
  original(...args, (error: unknown, file: number) => {
    if (!error) noteOpened(file, args[1]);
    done(error, file);
  });
});
wrap(fs, 'openSync', (original) => (...args) => {
  const file = original(...args);
  noteOpened(file, args[1]);
  return file;
});
wrap(fs.promises, 'open', (original) => async (...args) => {
  const opened = await original(...args);
  noteOpened(opened.fd, args[1]);
  return opened;
});
syncBuiltinESMExports();
