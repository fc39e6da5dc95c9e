/** The wait before the next try: doubled by each failure, and spread so that clients do not return in step. */
export function backoffMs(failures: number, firstMs: number, maxMs: number): number {
  return Math.min(maxMs, firstMs * 2 ** (failures - 1)) * (0.8 + Math.random() * 0.2);
}
