/** A topic's settings that an operator has made while the cluster ran. Key by key, they go before server.ini. */
import { likelySpelling, MetaqError, messageOf, quote } from '@metaq/common/protocol';
import type { TopicOverrides } from '@metaq/common/zookeeper';
import {
  type BrokerConfig,
  defaultTopicSettings,
  type TopicSettings,
  topicSettings,
} from './broker-config.ts';
import { KEYS, spellingOf } from './keys.ts';

/** A path means something on one machine only. */
const { dataPath: _, ...READERS } = KEYS.topic;
type Key = keyof typeof READERS;
const OVERRIDABLE = Object.keys(READERS) as Key[];

/** A topic's settings on this broker, or nothing if it is not to take messages for it. */
export function settingsInEffect(
  config: BrokerConfig,
  name: string,
  overrides: TopicOverrides | undefined,
): TopicSettings | undefined {
  const base =
    topicSettings(config, name) ?? (overrides?.isEverywhere ? defaultTopicSettings(config) : undefined);
  return (
    base && { ...base, ...Object.fromEntries(Object.entries(overrides?.values ?? {}).flatMap(readStored)) }
  );
}

/** `values` with each change made. A `null` hands its key back to server.ini. */
export function withChanges(
  values: Readonly<Record<string, string>>,
  changes: Readonly<Record<string, string | null>>,
): Record<string, string> {
  const changed = { ...values };
  for (const [written, text] of Object.entries(changes)) {
    const key = spellingOf(written, OVERRIDABLE);
    if (!key) {
      const likely = likelySpelling(written, OVERRIDABLE);
      const hint = likely ? `The nearest is ${likely}.` : `Those are ${OVERRIDABLE.join(', ')}.`;
      throw new MetaqError(
        'INVALID_OPTION',
        `${quote(written)} is not a setting that can be made here. ${hint}`,
      );
    }
    if (text === null) delete changed[key];
    else changed[key] = checked(key, text.trim());
  }
  return changed;
}

function checked(key: Key, text: string): string {
  try {
    READERS[key](text);
    return text;
  } catch (error) {
    throw new MetaqError('INVALID_OPTION', `${key} ${messageOf(error)}`);
  }
}

/** What a newer broker or a hand has written, and this one cannot read, must not keep it from starting. */
function readStored([key, text]: [string, string]): [string, unknown][] {
  try {
    return OVERRIDABLE.includes(key as Key) ? [[key, READERS[key as Key](text)]] : [];
  } catch {
    return [];
  }
}
