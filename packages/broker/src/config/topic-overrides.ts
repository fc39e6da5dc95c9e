/** Handles the topic settings that an operator has changed at run time. Each takes precedence over server.ini. */
import { likelySpelling, MetaqError, messageOf, quote } from '@metaq/common/protocol';
import type { TopicOverrides } from '@metaq/common/zookeeper';
import {
  type BrokerConfig,
  defaultTopicSettings,
  type ResolvedTopicSettings,
  topicSettings,
} from './broker-config.ts';
import { hintForKafkaKey, KEYS, spellingOf } from './keys.ts';
import { integer, type ValueParser } from './values.ts';

/** `dataPath` cannot be overridden, because a path means something on one machine only. */
const { dataPath: _, ...PARSERS } = KEYS.topic;
type Key = keyof typeof PARSERS;
const OVERRIDABLE = Object.keys(PARSERS) as Key[];
/** This setting of a fixed topic is not in server.ini, and is stored as the list of the topic's partitions. */
const TOTAL = 'totalPartitions';
const SETTABLE = [...OVERRIDABLE, TOTAL];

/** Returns a topic's settings on this broker, or undefined if the broker must not accept messages for the topic. */
export function settingsInEffect(
  config: BrokerConfig,
  name: string,
  overrides: TopicOverrides | undefined,
): ResolvedTopicSettings | undefined {
  const base =
    topicSettings(config, name) ?? (overrides?.isEverywhere ? defaultTopicSettings(config) : undefined);
  return (
    base && { ...base, ...Object.fromEntries(Object.entries(overrides?.values ?? {}).flatMap(readStored)) }
  );
}

/** Separates `totalPartitions` from the changes that `withChanges` takes. */
export function takeTotalPartitions(settings: Readonly<Record<string, string | null>>): {
  totalPartitions: number | undefined;
  changes: Record<string, string | null>;
} {
  const written = spellingOf(TOTAL, Object.keys(settings)) ?? TOTAL;
  const { [written]: text, ...changes } = settings;
  if (text === null)
    throw new MetaqError('INVALID_OPTION', `${TOTAL} cannot be unset: a fixed topic stays fixed.`);
  const totalPartitions = text === undefined ? undefined : parse(TOTAL, integer(1, 2 ** 31 - 1), text);
  return { totalPartitions, changes };
}

/** Returns `values` with each change made. A `null` removes its key, so that server.ini applies again. */
export function withChanges(
  values: Readonly<Record<string, string>>,
  changes: Readonly<Record<string, string | null>>,
): Record<string, string> {
  const changed = { ...values };
  for (const [written, text] of Object.entries(changes)) {
    const key = spellingOf(written, OVERRIDABLE);
    if (!key) {
      const likely = likelySpelling(written, SETTABLE);
      const hint = likely ? `The nearest is ${likely}.` : `Those are ${SETTABLE.join(', ')}.`;
      throw new MetaqError(
        'INVALID_OPTION',
        `${quote(written)} is not a setting that can be made here. ${hintForKafkaKey(written) ?? hint}`,
      );
    }
    if (text === null) delete changed[key];
    else {
      parse<unknown>(key, PARSERS[key], text.trim());
      changed[key] = text.trim();
    }
  }
  return changed;
}

function parse<T>(key: string, parser: ValueParser<T>, text: string): T {
  try {
    return parser(text);
  } catch (error) {
    throw new MetaqError('INVALID_OPTION', `${key} ${messageOf(error)}`);
  }
}

/** Skips a stored value that this broker cannot parse, such as one from a newer version, so that it can still start. */
function readStored([key, text]: [string, string]): [string, unknown][] {
  try {
    return OVERRIDABLE.includes(key as Key) ? [[key, PARSERS[key as Key](text)]] : [];
  } catch {
    return [];
  }
}
