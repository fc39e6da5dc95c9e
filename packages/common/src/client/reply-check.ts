/** Validates brokers' replies. A malformed reply closes its connection, so no other code has to check one. */
import {
  among,
  either,
  having,
  isCount,
  isKeyLayout,
  isNumber,
  isText,
  listOf,
  MetaqError,
  optional,
  type ReplyHeader,
  type RequestType,
  type Shape,
  tupleOf,
} from '../protocol/index.ts';

const isError = having({
  code: (code) => isText(code) && /^[A-Z_]+$/.test(code as string),
  message: isText,
  outcome: optional((outcome) => outcome === 'unknown'),
});
const isCountOrNull = either(isCount, among(null));
const isProblem = either(isError, among(null));
const isStatusPush = having({ problem: isProblem });
const areOffsets = listOf(either(isCount, isError));
const isGap = having({ fromOffset: isCount, toOffset: isCount, reason: isText });
const isFetched = either(
  tupleOf(isCount, isCount, isCount, isCount, isCount, optional(isGap)),
  tupleOf(isCount, isError),
);
const isLog = tupleOf(isCount, isCount, isCount, isNumber);

const REPLIES: { [Type in RequestType]?: Shape } = {
  hello: having({
    version: isCount,
    clusterId: isText,
    brokerId: isCount,
    maxMessageBytes: isCount,
    batchVersion: optional(isCount),
    inSync: optional(isCount),
    status: optional(having({ role: isText, problem: isProblem, peersUp: listOf(isCount) })),
  }),
  openTopic: having({
    topicId: isCount,
    readable: isCount,
    writable: isCount,
    maxMessageBytes: optional(isCount),
  }),
  pinKeys: having({ keys: isKeyLayout }),
  produce: having({ results: areOffsets }),
  fetch: having({ partitions: listOf(isFetched) }),
  offsets: having({ offsets: areOffsets }),
  describeRetention: having({
    action: isText,
    ageMs: isCountOrNull,
    retentionBytes: isCountOrNull,
    redrivenAgeMs: isCountOrNull,
  }),
  countWaiting: having({ delayed: isCountOrNull, inTransactions: isCount }),
  reload: having({ changes: listOf(isText), needsRestart: listOf(isText) }),
  describeLogs: having({
    logs: listOf(either(isLog, isError)),
    messagesBefore: optional(listOf(either(tupleOf(isCount, isCount, isCount), among(null)))),
  }),
};

/** Throws `BAD_FRAME` for a malformed reply. `type` is the type of the request that the reply answers. */
export function checkReply([id, error, reply]: ReplyHeader, type?: RequestType): void {
  const shape = id === 0 ? isStatusPush : type && REPLIES[type];
  if (error ? isError(error) : (shape?.(reply) ?? true)) return;
  throw new MetaqError('BAD_FRAME', `The reply to ${type ?? 'a request'} is malformed.`);
}
