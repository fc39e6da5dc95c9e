/** Like `Promise.all`, but it fails only once nothing is under way any more. */
export async function allEnded<T>(promises: Promise<T>[]): Promise<T[]> {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}
