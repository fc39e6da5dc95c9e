import { types } from 'node:util';
import { A_FLAG, AsyncContextSnapshot, type OptionRules, toText } from '@metaq/common/client';
import { checkName, MAX_FILTER_TAGS, MAX_NAME_BYTES, MetaqError, quote } from '@metaq/common/protocol';
import { checked } from './checked-strategy.ts';
import type { Tags } from './group-config.ts';
import type { OffsetStore } from './offset-store.ts';
import { type AssignmentStrategy, STRATEGIES, type StrategyName } from './strategies.ts';

export interface GroupOptions {
  /** How the members share the partitions. `'range'` by default. */
  strategy?: StrategyName | AssignmentStrategy | undefined;
  /** Gets every message, whatever other consumers do. Its offsets are kept by `consumerId`, which must be given. */
  broadcast?: boolean | undefined;
  /** Where offsets are kept. ZooKeeper by default. */
  offsetStore?: OffsetStore | undefined;
  /** Makes this consumer's tags and strategy the group's, where it would otherwise be refused for them. */
  takeOver?: boolean | undefined;
}

export interface TagOptions {
  /** Reads only the messages that have one of these tags. */
  tags?: readonly string[] | undefined;
}

export interface GroupSettings {
  /** The group's name in ZooKeeper and in the offset store. A broadcast consumer has a group to itself. */
  name: string;
  strategy: AssignmentStrategy;
  offsetStore: OffsetStore | undefined;
  takeOver: boolean;
  /** The option that rules `tx.ack` out, if any does. */
  ackConflict: string | undefined;
}

export const GROUP_RULES: OptionRules<GroupOptions> = {
  strategy: {
    expected: "'range', 'balanced', 'consistent-hash', or an object with a name and an assign function",
    accepts(value) {
      if (typeof value === 'string') return Object.hasOwn(STRATEGIES, value);
      const { name, assign } = Object(value);
      return typeof name === 'string' && typeof assign === 'function';
    },
  },
  broadcast: A_FLAG,
  offsetStore: {
    expected: 'an object with a claim function, and perhaps a commit function',
    accepts(value) {
      const { claim, commit = claim } = Object(value);
      return typeof claim === 'function' && typeof commit === 'function';
    },
  },
  takeOver: A_FLAG,
};

export const TAG_RULES: OptionRules<TagOptions> = {
  tags: {
    expected: `an array of 1 to ${MAX_FILTER_TAGS} tags`,
    accepts: (tags) => Array.isArray(tags) && tags.length >= 1 && tags.length <= MAX_FILTER_TAGS,
    convert: (tags) => (Array.isArray(tags) || types.isSet(tags) ? Array.from(tags, toText) : tags),
    // An empty string must not count as a missing option, which would let every message through.
    readsEmptyString: true,
  },
};

/** No application's strategy can have this prefix, so an ordinary group is never mistaken for a broadcast consumer. */
const BROADCAST_PREFIX = 'broadcast to ';

/** Fills in options that have passed `GROUP_RULES`, and refuses those that contradict each other. */
export function readGroupOptions(
  options: GroupOptions & { group?: string; consumerId?: string } = {},
): GroupSettings | undefined {
  const { group, consumerId, strategy, broadcast = false, offsetStore, takeOver = false } = options;
  if (group === undefined) {
    const given = Object.entries({ strategy, broadcast, offsetStore, takeOver }).find(([, value]) => value);
    return given && refuse(`The option ${given[0]} needs the option group.`);
  }
  const ackConflict = broadcast ? 'broadcast' : offsetStore && 'an offsetStore';
  const shared = { offsetStore: offsetStore && inOwnContext(offsetStore), takeOver, ackConflict };
  if (!broadcast) return { ...shared, name: group, strategy: readStrategy(strategy) };

  if (strategy) refuse('The option strategy does not go with broadcast, which reads every partition.');
  if (consumerId === undefined) {
    refuse(
      'The option broadcast needs a consumerId that stays the same after a restart, to keep its offsets by.',
    );
  }
  const name = `${group}@${consumerId}`;
  if (Buffer.byteLength(name) > MAX_NAME_BYTES) {
    refuse(`With broadcast, group and consumerId must together be under ${MAX_NAME_BYTES} bytes long.`);
  }
  return { ...shared, name, strategy: { ...STRATEGIES.range, name: BROADCAST_PREFIX + consumerId } };
}

/** Checks and sorts tags that have passed `TAG_RULES`. */
export function readTags({ tags }: TagOptions): Tags {
  for (const tag of tags ?? []) checkName('tag', tag);
  return tags && [...new Set(tags)].sort();
}

/** Handlers that run side by side end in any order, so an offset that one of them stores could pass unfinished work. */
export function checkConcurrency(group: GroupSettings | undefined, concurrency: number): void {
  if (concurrency === 1 || !group?.offsetStore || group.offsetStore.commit) return;
  refuse(
    'The option concurrency must be 1 with an offsetStore that has no commit, where handlers store the offsets.',
  );
}

function inOwnContext(store: OffsetStore): OffsetStore {
  const snapshot = new AsyncContextSnapshot();
  return {
    claim: snapshot.bind(store.claim.bind(store)),
    ...(store.commit && { commit: snapshot.bind(store.commit.bind(store)) }),
  };
}

function readStrategy(strategy: GroupOptions['strategy'] = 'range'): AssignmentStrategy {
  if (typeof strategy === 'string') return STRATEGIES[strategy];
  const { name } = strategy;
  checkName('strategy', name);
  if (Object.hasOwn(STRATEGIES, name) || name.startsWith(BROADCAST_PREFIX)) {
    refuse(`The option strategy has the name ${quote(name)}, which is one of metaq's own. Give it another.`);
  }
  return checked(strategy);
}

function refuse(message: string): never {
  throw new MetaqError('INVALID_OPTION', message);
}
