import { isDeepStrictEqual } from 'node:util';
import { quote, type RequestOf, type RequestType } from '@metaq/common/protocol';
import { DEAD_LETTER_SETTINGS } from '@metaq/common/records';
import type { Service } from '../../api/service.ts';
import type { Principal } from '../../security/principal.ts';
import type { Request } from './request-schemas.ts';

type Rule<Type extends RequestType> = (who: Principal, request: RequestOf<Type>, service: Service) => void;

const anyUser = (): void => {};
/** One request mixes topics, so its handler refuses each partition by itself and serves the others. */
const byPartition = (): void => {};

function admin(action: string): (who: Principal) => void {
  return (who) => who.checkAdmin(action);
}

/** What each request asks of a user. An admin passes them all. */
const RULES: { [Type in RequestType]: Rule<Type> } = {
  hello: anyUser,
  wake: anyUser,
  produce: byPartition,
  fetch: byPartition,
  offsets: byPartition,
  describeLogs: byPartition,
  openTopic(who, { topic }) {
    if (!who.mayPublish(topic) && !who.maySubscribe(topic))
      throw who.refusal(`use the topic ${quote(topic)}`, 'publish or subscribe');
  },
  pinKeys: (who, { topic }) => who.checkPublish(topic),
  endTransaction(who, { token }, { staging, topics }) {
    const staged = staging.topicsOf(token);
    for (const { name, storedId } of topics.catalog) if (staged.has(storedId)) who.checkPublish(name);
  },
  configureTopic(who, { topic, isNew, settings }) {
    const isDeadLetters = isNew && who.hasGroups && isDeepStrictEqual({ ...settings }, DEAD_LETTER_SETTINGS);
    if (isDeadLetters) who.checkPublish(topic);
    else who.checkAdmin('create or alter topics');
  },
  describeRetention: (who, { topicId }, { topics }) =>
    who.checkSubscribe(topics.withPartition(topicId, 0).stored.name),
  countWaiting: admin("count a topic's staged messages"),
  administer: admin('administer the cluster'),
  deleteTopic: admin('delete topics'),
  syncTopic: admin('change topics'),
  setDrain: admin('drain brokers'),
  removeBroker: admin('remove brokers'),
  removeReplica: admin('remove replicas'),
  reload: admin('reload settings'),
  vitals: admin("read a broker's counters"),
};

export function authorize(who: Principal, { type, request }: Request, service: Service): void {
  if (!who.isAdmin) (RULES[type] as Rule<RequestType>)(who, request, service);
}
