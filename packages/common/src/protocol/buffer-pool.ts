const SMALLEST_CLASS = 12;
/** Buffers too large to keep are made in multiples of this, so that similar sizes can share them. */
const OVERSIZED_STEP_BYTES = 2 ** 22;

/** Keeps idle buffers for reuse, up to a total size. A fresh buffer costs a page fault for every 4 KiB. */
export class BufferPool {
  readonly #maxIdleBytes: number;
  /** The index is the power of two that is the buffers' size. */
  readonly #idle: Buffer[][] = Array.from({ length: 32 }, () => []);
  #idleBytes = 0;
  /**
   * Buffers that are too large to keep are held weakly, and reused until they are collected, so that they do not pile
   * up.
   */
  #oversized: WeakRef<Buffer>[] = [];

  constructor(maxIdleBytes: number) {
    this.#maxIdleBytes = maxIdleBytes;
  }

  /** Returns a buffer of at least `bytes`, which is not cleared. */
  take(bytes: number): Buffer {
    const sizeClass = classOf(bytes);
    if (sizeClass < SMALLEST_CLASS) return Buffer.allocUnsafe(bytes);
    if (sizeOf(sizeClass) > this.#maxIdleBytes) return this.#takeOversized(bytes);
    const buffer = this.#idle[sizeClass]?.pop();
    if (!buffer) return Buffer.allocUnsafeSlow(sizeOf(sizeClass));
    this.#idleBytes -= buffer.length;
    return buffer;
  }

  /** Takes back what `take` returned. Nothing may read or write it afterwards. */
  give(buffer: Buffer): void {
    const sizeClass = classOf(buffer.length);
    if (sizeClass < SMALLEST_CLASS) return;
    if (sizeOf(sizeClass) > this.#maxIdleBytes) {
      if (buffer.length % OVERSIZED_STEP_BYTES === 0) this.#oversized.push(new WeakRef(buffer));
      return;
    }
    if (buffer.length !== sizeOf(sizeClass)) return;
    // Idle buffers of sizes that are no longer used must not crowd out the sizes that are.
    for (const others of this.#idle) {
      while (others.length > 0 && this.#idleBytes + buffer.length > this.#maxIdleBytes) {
        this.#idleBytes -= (others.pop() as Buffer).length;
      }
    }
    this.#idle[sizeClass]?.push(buffer);
    this.#idleBytes += buffer.length;
  }

  #takeOversized(bytes: number): Buffer {
    if (bytes < OVERSIZED_STEP_BYTES) return Buffer.allocUnsafe(bytes);
    this.#oversized = this.#oversized.filter((idle) => idle.deref() !== undefined);
    const fits = (length = 0): boolean => bytes <= length && length < 2 * bytes;
    const index = this.#oversized.findIndex((idle) => fits(idle.deref()?.length));
    const buffer = index < 0 ? undefined : this.#oversized.splice(index, 1)[0]?.deref();
    return buffer ?? Buffer.allocUnsafeSlow(Math.ceil(bytes / OVERSIZED_STEP_BYTES) * OVERSIZED_STEP_BYTES);
  }
}

function classOf(bytes: number): number {
  return 32 - Math.clz32(Math.max(bytes, 1) - 1);
}

function sizeOf(sizeClass: number): number {
  return (1 << sizeClass) >>> 0;
}
