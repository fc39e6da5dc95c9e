import { type ErrorMapping, errorFieldsOf, KafkaError } from './errors.ts';
import type { RequestContext } from './handler.ts';

export type ErrorFields = ReturnType<typeof errorFieldsOf>;

/** The broker's admin calls refuse a bad setting as a bad option, and a topic that is being read as an active group. */
const MAPPING: ErrorMapping = { INVALID_OPTION: 'INVALID_CONFIG', GROUP_ACTIVE: 'POLICY_VIOLATION' };

/**
 * Makes the changes that an admin request lists, one after the other, so that each sees the last. Each succeeds or
 * fails by itself. As in Kafka, what the request names twice is refused, and answered once.
 */
export async function changeEach<Item, Result>(
  items: readonly Item[],
  keyOf: (item: Item) => string,
  { api: { cluster, errors } }: RequestContext,
  change: (item: Item) => Promise<Result>,
): Promise<[Item, Result | ErrorFields][]> {
  const byKey = new Map<string, { item: Item; isRepeated: boolean }>();
  for (const item of items) byKey.set(keyOf(item), { item, isRepeated: byKey.has(keyOf(item)) });
  await cluster.catchUp();
  const results: [Item, Result | ErrorFields][] = [];
  for (const { item, isRepeated } of byKey.values()) {
    try {
      if (isRepeated) throw new KafkaError('INVALID_REQUEST', 'The request names this more than once.');
      cluster.checkConnected();
      results.push([item, await change(item)]);
    } catch (error) {
      results.push([item, errorFieldsOf(errors.refuse(error), MAPPING)]);
    }
  }
  return results;
}
