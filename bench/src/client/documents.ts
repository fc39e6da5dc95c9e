import { runIdOf, sequenceOf } from '../load.ts';

export const KEYS = Array.from({ length: 10_000 }, (_, index) => `customer-${index}`);

/** About 100 bytes when packed. */
export interface Order {
  run: number;
  sequence: number;
  customer: string;
  total: number;
  currency: string;
  paid: boolean;
  items: number[];
}

export function orderOf(payload: Buffer): Order {
  const sequence = sequenceOf(payload);
  const customer = KEYS[sequence % KEYS.length] as string;
  return {
    run: runIdOf(payload),
    sequence,
    customer,
    total: 19.5,
    currency: 'EUR',
    paid: true,
    items: [7, 42],
  };
}

/** The order as the users of other brokers send it. */
export function keyedJsonOf(payload: Buffer): { key: string; value: string } {
  const order = orderOf(payload);
  return { key: order.customer, value: JSON.stringify(order) };
}
