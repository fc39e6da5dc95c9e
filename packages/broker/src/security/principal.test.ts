import { deadLetterTopicOf } from '@metaq/common/records';
import { expect, test } from 'vitest';
import { Principal } from './principal.ts';

test('a group brings its own dead-letter topic, and no other', () => {
  const long = 'x'.repeat(200);
  const who = new Principal('app', { publish: [], subscribe: [], groups: ['bill*', long], admin: false });
  const topics = [...['billing', long, 'shipping', 'y'.repeat(200)].map(deadLetterTopicOf), 'billing'];
  const rights = () => topics.map((topic) => Number(who.mayPublish(topic)) + Number(who.maySubscribe(topic)));
  expect(rights()).toEqual([2, 2, 0, 0, 0]);
  who.revoke();
  expect(rights()).toEqual([0, 0, 0, 0, 0]);
});
