/** Returns the wait before the next attempt. Each failure doubles it, and jitter keeps clients from retrying together. */
export function backoffMs(failures: number, firstMs: number, maxMs: number): number {
  return Math.min(maxMs, firstMs * 2 ** (failures - 1)) * (0.8 + Math.random() * 0.2);
}
