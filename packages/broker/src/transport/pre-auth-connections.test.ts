import { afterEach, expect, test, vi } from 'vitest';
import { PreAuthConnections } from './pre-auth-connections.ts';

afterEach(() => vi.useRealTimers());

test('the address with the most connections loses its oldest, and every connection is closed after 10 s', () => {
  vi.useFakeTimers();
  const connections = new PreAuthConnections(3);
  const closed = [];
  const enter = (name) => connections.add(name[0], () => closed.push(name));
  const [, , , , leave] = ['a1', 'b1', 'b2', 'b3', 'c1'].map(enter);
  expect(closed).toEqual(['b1', 'b2']);
  leave();
  leave();
  enter('d1');
  vi.advanceTimersByTime(9999);
  expect(closed).toHaveLength(2);
  vi.advanceTimersByTime(1);
  expect(closed.slice(2)).toEqual(['a1', 'b3', 'd1']);
});
