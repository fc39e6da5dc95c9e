import { quote } from '@metaq/common/protocol';
import type { SettingChanges } from '../../../api/admin/topic-admin.ts';
import { changeEach } from '../admin-changes.ts';
import {
  arrayOf,
  boolean,
  errorCode,
  errorMessage,
  int8,
  KafkaApi,
  type ResponseOf,
  string,
  throttleTimeMs,
} from '../codec/index.ts';
import {
  type DescribedConfig,
  describeBrokerConfigs,
  describeTopicConfigs,
  resettingChanges,
  settingChangesOf,
} from '../configs.ts';
import { errorFieldsOf, KafkaError } from '../errors.ts';
import { handlerOf, type RequestContext } from '../handler.ts';
import { checkKafkaTopicName } from '../topic-names.ts';

const RESOURCE = { resourceType: int8, resourceName: string };
const ALTERED = { throttleTimeMs, resources: arrayOf({ errorCode, errorMessage, ...RESOURCE }) };

export const DescribeConfigs = new KafkaApi({
  name: 'DescribeConfigs',
  key: 32,
  versions: [0, 4],
  flexibleSince: 4,
  request: {
    resources: arrayOf({ ...RESOURCE, names: arrayOf(string).nullable().default(null) }),
    includeSynonyms: boolean.since(1),
    includeDocumentation: boolean.since(3),
  },
  response: {
    throttleTimeMs,
    resources: arrayOf({
      errorCode,
      errorMessage,
      ...RESOURCE,
      configs: arrayOf({
        name: string,
        value: string.nullable(),
        isReadOnly: boolean,
        isDefault: boolean.upTo(0),
        source: int8.since(1),
        isSensitive: boolean.default(false),
        synonyms: arrayOf({ name: string, value: string.nullable(), source: int8 }).since(1),
        type: int8.since(3),
        documentation: string.since(3).nullable().default(null),
      }),
    }),
  },
});

export const AlterConfigs = new KafkaApi({
  name: 'AlterConfigs',
  key: 33,
  versions: [0, 2],
  flexibleSince: 2,
  request: {
    resources: arrayOf({ ...RESOURCE, configs: arrayOf({ name: string, value: string.nullable() }) }),
    validateOnly: boolean,
  },
  response: ALTERED,
});

export const IncrementalAlterConfigs = new KafkaApi({
  name: 'IncrementalAlterConfigs',
  key: 44,
  versions: [0, 1],
  flexibleSince: 1,
  request: {
    resources: arrayOf({
      ...RESOURCE,
      configs: arrayOf({ name: string, operation: int8, value: string.nullable() }),
    }),
    validateOnly: boolean,
  },
  response: ALTERED,
});

const TOPIC = 2;
const BROKER = 4;

const SET = 0;
const DELETE = 1;
const APPEND = 2;
const SUBTRACT = 3;

interface Resource {
  resourceType: number;
  resourceName: string;
}

interface ConfigChange {
  name: string;
  value: string | null;
}

export const describeConfigs = handlerOf(DescribeConfigs, {
  async handle({ resources, includeSynonyms }, context) {
    await context.api.cluster.catchUp();
    // Each resource is described once, so that a small request cannot ask for a huge response.
    const distinct = new Map(resources.map((resource) => [keyOf(resource), resource]));
    return {
      resources: Array.from(distinct.values(), ({ names, ...resource }) => {
        try {
          const configs = configsOf(resource, context)
            .filter(({ name }) => !names?.length || names.includes(name))
            .map((config) => ({ ...config, synonyms: includeSynonyms ? [config] : [] }));
          return { ...resource, configs };
        } catch (error) {
          return { ...resource, ...errorFieldsOf(context.api.errors.refuse(error)), configs: [] };
        }
      }),
    };
  },
});

/** This request replaces all of a topic's configs, so those that it leaves out are reset. */
export const alterConfigs = handlerOf(AlterConfigs, {
  handle: (request, context) => alterResources(request, context, withValue, resettingChanges()),
});

export const incrementalAlterConfigs = handlerOf(IncrementalAlterConfigs, {
  handle: (request, context) => alterResources(request, context, resolveOperation, {}),
});

function keyOf({ resourceType, resourceName }: Resource): string {
  return `${resourceType} ${resourceName}`;
}

function configsOf(resource: Resource, context: RequestContext): DescribedConfig[] {
  const { principal, api } = context;
  const { resourceName: name } = resource;
  if (resource.resourceType === TOPIC) {
    principal.checkUse(name);
    if (!api.cluster.topic(name)) checkKafkaTopicName(name);
    return describeTopicConfigs(api.topics.settingsOf(principal, name, api.cluster.existingTopic(name).node));
  }
  checkBrokerResource(resource, context);
  // The empty name asks for the defaults that clients have set for all brokers.
  if (name === '') return [];
  if (name === String(api.cluster.ownNodeId)) return describeBrokerConfigs(api.topics.defaults(principal));
  throw new KafkaError('INVALID_REQUEST', `This is node ${api.cluster.ownNodeId}, not ${quote(name)}.`);
}

function checkBrokerResource({ resourceType }: Resource, { principal }: RequestContext): void {
  if (resourceType !== BROKER)
    throw new KafkaError('INVALID_REQUEST', 'Only topics and brokers have configs here.');
  if (principal.isAdmin) return;
  const { message } = principal.refusal("use a broker's configs", 'admin=true');
  throw new KafkaError('CLUSTER_AUTHORIZATION_FAILED', message);
}

async function alterResources<Change extends ConfigChange>(
  { resources, validateOnly }: { resources: (Resource & { configs: Change[] })[]; validateOnly: boolean },
  context: RequestContext,
  resolve: (change: Change, current: readonly DescribedConfig[]) => ConfigChange,
  otherwise: SettingChanges,
): Promise<ResponseOf<typeof AlterConfigs>> {
  const { principal, api } = context;
  const results = await changeEach(resources, keyOf, context, async (resource) => {
    const { resourceName: topic, configs } = resource;
    if (resource.resourceType !== TOPIC) {
      checkBrokerResource(resource, context);
      const text =
        'A broker takes its settings from server.ini. Change that file, and run "metaq brokers reload".';
      throw new KafkaError('INVALID_CONFIG', text);
    }
    principal.checkAdmin('alter topics');
    if (new Set(configs.map(({ name }) => name)).size < configs.length)
      throw new KafkaError('INVALID_REQUEST', 'The request names a config more than once.');
    const current = api.topics.settingsOf(principal, topic, api.cluster.existingTopic(topic).node);
    const described = describeTopicConfigs(current);
    const changes = configs.map((change) => resolve(change, described));
    const settings = { ...otherwise, ...settingChangesOf(changes, current) };
    await api.topics.configure(principal, { topic, isNew: false, settings, isDryRun: validateOnly });
    return {};
  });
  return { resources: results.map(([resource, result]) => ({ ...resource, ...result })) };
}

function withValue({ name, value }: ConfigChange): { name: string; value: string } {
  if (value === null) throw new KafkaError('INVALID_REQUEST', `The config ${quote(name)} has no value.`);
  return { name, value };
}

/** Returns the value that an operation leaves a config with, which is null if it resets the config. */
function resolveOperation(
  { name, operation, value }: ConfigChange & { operation: number },
  current: readonly DescribedConfig[],
): ConfigChange {
  if (operation === DELETE) return { name, value: null };
  const change = withValue({ name, value });
  if (operation === SET) return change;
  if (operation !== APPEND && operation !== SUBTRACT)
    throw new KafkaError('INVALID_REQUEST', `There is no config operation ${operation}.`);
  const config = current.find((each) => each.name === name);
  if (!config?.isList) throw new KafkaError('INVALID_CONFIG', `The config ${quote(name)} is not a list.`);
  const items = new Set(config.value.split(','));
  for (const item of change.value.split(',')) items[operation === APPEND ? 'add' : 'delete'](item.trim());
  return { name, value: [...items].join(',') };
}
