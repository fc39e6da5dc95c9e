/**
 * Loads the libraries that a client needs only sometimes, synchronously and at their first use.
 *
 * The build keeps this file apart and in CommonJS. Bundlers and file tracers follow a plain `require`, but not one made
 * by `createRequire`, and `import()` would make its callers asynchronous.
 */

export function loadLz4(): typeof import('lz4-napi') {
  return require('lz4-napi');
}

/**
 * Only a Kafka producer writes snappy or zstd. Bundlers leave a path that is resolved inside a `try` alone, and give no
 * warning, so they need not be told of these two libraries.
 */
export function loadSnappy(): typeof import('snappy') {
  try {
    return require(require.resolve('snappy'));
  } catch (cause) {
    throw new Error('its library or its binary is missing', { cause });
  }
}

/** Reads zstd's C library, compiled to WebAssembly. Node has zstd only from version 22.15. */
export function loadZstdProgram(): Buffer<ArrayBuffer> {
  const fs: typeof import('node:fs') = require('node:fs');
  const path: typeof import('node:path') = require('node:path');
  try {
    return fs.readFileSync(path.join(require.resolve('@bokuweb/zstd-wasm'), '../zstd.wasm'));
  } catch (cause) {
    throw new Error('its library is missing', { cause });
  }
}

/** OpenTelemetry is an optional peer dependency. The `try` also lets a bundler go on without it. */
export function loadOpenTelemetry(): typeof import('@opentelemetry/api') | undefined {
  try {
    return require('@opentelemetry/api');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'MODULE_NOT_FOUND') return undefined;
    throw error;
  }
}

export interface FileLockBinding {
  /** A length of 0 means the whole file. Throws `EAGAIN` if another descriptor holds a lock in the way. */
  tryLock(fd: number, position: number, length: number, isExclusive: boolean): void;
}

/**
 * Loads the native part of fs-native-extensions, or returns `undefined` if that package is not installed.
 *
 * The package's own loader looks on Alpine for a musl build that it does not ship. Its Linux build needs only plain
 * functions of the C library, which musl has too, so it is loaded directly.
 */
export function loadFileLock(): FileLockBinding | undefined {
  // A file tracer can evaluate `path.join` only if `path` comes from a plain `require`, and not from a compiled import.
  const path: typeof import('node:path') = require('node:path');
  try {
    const build = `../prebuilds/${process.platform}-${process.arch}/fs-native-extensions.node`;
    return require(path.join(require.resolve('fs-native-extensions'), build));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'MODULE_NOT_FOUND') return undefined;
    throw error;
  }
}
