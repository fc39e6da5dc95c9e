import { expect, test } from 'vitest';
import { loadSimulator } from './load.js';

/** A run that never met one of these would prove little. */
const HARD_CASES = [
  ...['FENCED_INSTANCE_ID', 'ILLEGAL_GENERATION', 'UNKNOWN_MEMBER_ID', 'members timed out', 'replies lost'],
  ...['changes of coordinator during a write', 'changes of coordinator in CompletingRebalance'],
  ...['changes of coordinator in PreparingRebalance', "a static member's restart in a calm group"],
];

test('a Kafka group keeps its promises through 200 seeded runs, which reach every hard case', async () => {
  const { simulate } = await loadSimulator();
  const counts = {};
  const failure = simulate(1, 200, counts);
  expect(failure && `npm run simulate -- groups 1 ${failure.seed}: ${failure.error.message}`).toBeUndefined();
  expect(HARD_CASES.filter((event) => !(counts[event] >= 5))).toEqual([]);
});

test.for([
  ['an answer that does not wait for the write', 'if (held)', 'if (false)', /not stored|could still enter/],
  [
    'a generation that is not checked',
    'request.generation !== this.#generation',
    'false',
    /does not own|not stored|never settled|Two owners/,
  ],
  [
    'a join that does not wait for every member',
    'this.#joins.size === size + this.#pendingIds.size',
    'true',
    /Two owners|never settled/,
  ],
  [
    'a new coordinator that gives members no time',
    '2 * member.sessionTimeoutMs',
    'member.sessionTimeoutMs',
    /A rebalance followed a change/,
  ],
  ['a static member whose new id is not stored', 'this.#storeIdentity(member);', '', /fenced though/],
  [
    'a static member whose restart starts a rebalance',
    "isRestart && this.#state === 'Stable'",
    'false',
    /A rebalance followed a static/,
  ],
  [
    'a member that may hang for ever before it syncs',
    'return this.#unsynced.has(memberId)',
    'return false',
    /never settled/,
  ],
  [
    'a group that stays claimed with no members',
    'if (size === 0) this.#store(this.current);',
    '',
    /never became empty/,
  ],
  [
    'a repeated join that leaves the first unanswered',
    'this.#joins.get(memberId)?.reject(',
    'void (',
    /never answered/,
  ],
])('the simulator catches %s', async ([, right, wrong, verdict]) => {
  let isPlanted = false;
  const { simulate } = await loadSimulator((source, path) => {
    if (!path.endsWith('/classic-group.ts') || !source.includes(right)) return undefined;
    isPlanted = true;
    return source.replace(right, wrong);
  });
  expect(isPlanted).toBe(true);
  expect(simulate(1, 2000)?.error.message).toMatch(verdict);
});
