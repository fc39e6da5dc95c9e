import { expect, test } from 'vitest';
import { having, isCount, isText, listOf, optional, tupleOf, wrongFieldOf } from './shapes.ts';

const fields = { id: isCount, name: optional(isText) };

test.each([
  ['keep', true, { id: 1, constructor: 2 }],
  ['drop', true, { id: 1 }],
  ['refuse', false, { id: 1, constructor: 2 }],
])('an object shape that is told to %s other fields answers %s and leaves %j', (others, isAccepted, left) => {
  const value = { id: 1, constructor: 2 };
  expect(having(fields, others)(value)).toBe(isAccepted);
  expect(Object.entries(value)).toEqual(Object.entries(left));
});

test.each([null, [[]], new Date(0), 'text'])('an object shape with no fields refuses %j', (value) => {
  expect(having({})(value)).toBe(false);
});

test('the first field that is missing or wrong is named', () => {
  const objects = [{ id: 1 }, {}, { id: -1, name: 1 }, { id: 1, name: null }];
  expect(objects.map((object) => wrongFieldOf(fields, object))).toEqual([undefined, 'id', 'id', 'name']);
});

test('lists and tuples are refused when they are too long or lack a required item', () => {
  expect([[1], [1, 2]].map((list) => listOf(isCount, 1)(list))).toEqual([true, false]);
  const isTuple = tupleOf(isCount, optional(isCount));
  expect([[], [1], [1, 2], [1, 2, 3]].map((tuple) => isTuple(tuple))).toEqual([false, true, true, false]);
});
