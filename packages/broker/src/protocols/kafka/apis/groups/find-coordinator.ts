import {
  arrayOf,
  errorCode,
  errorMessage,
  int8,
  int32,
  KafkaApi,
  type ResponseOf,
  string,
  throttleTimeMs,
} from '../../codec/index.ts';
import { KAFKA_ERRORS } from '../../errors.ts';
import { type Handler, handlerOf, type RequestContext } from '../../handler.ts';
import { refusalOf } from './refusals.ts';

export const FindCoordinator = new KafkaApi({
  name: 'FindCoordinator',
  key: 10,
  versions: [0, 6],
  flexibleSince: 3,
  request: { key: string.upTo(3), keyType: int8.since(1), keys: arrayOf(string).since(4) },
  response: {
    throttleTimeMs: throttleTimeMs.since(1),
    errorCode: errorCode.upTo(3),
    errorMessage: errorMessage.since(1).upTo(3),
    nodeId: int32.upTo(3).default(0),
    host: string.upTo(3).default(''),
    port: int32.upTo(3).default(0),
    coordinators: arrayOf({ key: string, nodeId: int32, host: string, port: int32, errorCode, errorMessage })
      .since(4)
      .default([]),
  },
});

type Coordinator = NonNullable<ResponseOf<typeof FindCoordinator>['coordinators']>[number];

const GROUP = 0;
const TRANSACTION = 1;
const NO_NODE = { nodeId: -1, host: '', port: -1 };

export const findCoordinator: Handler = handlerOf(FindCoordinator, {
  async handle({ key, keyType, keys }, context) {
    if (context.version < 4) return find(key, keyType, context);
    return { coordinators: await Promise.all(keys.map((each) => find(each, keyType, context))) };
  },
});

async function find(key: string, keyType: number, context: RequestContext): Promise<Coordinator> {
  if (keyType !== GROUP) return { key, ...NO_NODE, ...refusalOfType(keyType, context.version) };
  try {
    const { nodeId, host, port } = await context.api.groups.findCoordinator(context.principal, key);
    return { key, nodeId, host, port };
  } catch (error) {
    return { key, ...NO_NODE, ...refusalOf(error, context) };
  }
}

/** librdkafka, which asks in a version below 3, retries every error but a lack of rights until its timeout. */
function refusalOfType(keyType: number, version: number): Pick<Coordinator, 'errorCode' | 'errorMessage'> {
  if (keyType !== TRANSACTION)
    return {
      errorCode: KAFKA_ERRORS.INVALID_REQUEST,
      errorMessage: 'metaq coordinates only classic groups.',
    };
  return {
    errorCode: KAFKA_ERRORS[version < 3 ? 'TRANSACTIONAL_ID_AUTHORIZATION_FAILED' : 'UNSUPPORTED_VERSION'],
    errorMessage:
      "metaq does not support Kafka's transactions. Remove transactional.id: idempotence works without it.",
  };
}
