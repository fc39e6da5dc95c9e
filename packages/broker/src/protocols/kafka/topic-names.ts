import { MetaqError, quote } from '@metaq/common/protocol';

/** A topic that a Kafka client creates must have a name that Kafka allows. Any existing topic can be used by its name. */
export function checkKafkaTopicName(name: string): void {
  if (/^(?!\.\.?$)[\w.-]{1,249}$/.test(name)) return;
  throw new MetaqError(
    'INVALID_NAME',
    `The topic name ${quote(name.slice(0, 300))} must be 1 to 249 ASCII letters, digits, dots, underscores and ` +
      'hyphens, and not "." or "..".',
  );
}
