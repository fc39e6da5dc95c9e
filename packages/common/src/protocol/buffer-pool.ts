const SMALLEST_CLASS = 12;

/** Reuses large buffers. Fresh ones cost a page fault for every 4 KiB, and linger until a collection. */
export class BufferPool {
  readonly #maxIdleBytes: number;
  /** By the power of two that is their size. */
  readonly #idle: Buffer[][] = Array.from({ length: 32 }, () => []);
  #idleBytes = 0;

  constructor(maxIdleBytes: number) {
    this.#maxIdleBytes = maxIdleBytes;
  }

  /** A buffer of at least `bytes`, with whatever it held before. */
  take(bytes: number): Buffer {
    const sizeClass = classOf(bytes);
    if (sizeClass < SMALLEST_CLASS || sizeOf(sizeClass) > this.#maxIdleBytes)
      return Buffer.allocUnsafe(bytes);
    const buffer = this.#idle[sizeClass]?.pop();
    if (!buffer) return Buffer.allocUnsafeSlow(sizeOf(sizeClass));
    this.#idleBytes -= buffer.length;
    return buffer;
  }

  /** Takes back what `take` returned. Nothing may read or write it afterwards. */
  give(buffer: Buffer): void {
    const sizeClass = classOf(buffer.length);
    if (sizeClass < SMALLEST_CLASS || buffer.length > this.#maxIdleBytes) return;
    if (buffer.length !== sizeOf(sizeClass)) return;
    // Sizes that are no longer asked for must not keep out those that are.
    for (const others of this.#idle) {
      while (others.length > 0 && this.#idleBytes + buffer.length > this.#maxIdleBytes) {
        this.#idleBytes -= (others.pop() as Buffer).length;
      }
    }
    this.#idle[sizeClass]?.push(buffer);
    this.#idleBytes += buffer.length;
  }
}

function classOf(bytes: number): number {
  return 32 - Math.clz32(Math.max(bytes, 1) - 1);
}

function sizeOf(sizeClass: number): number {
  return (1 << sizeClass) >>> 0;
}
