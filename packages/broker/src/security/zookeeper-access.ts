import { isDeepStrictEqual } from 'node:util';
import type { Logger } from '@metaq/common/protocol';
import { isRefused, Registry } from '@metaq/common/zookeeper';
import { type BrokerConfig, connectString } from '../config/index.ts';
import type { Reloadable } from '../config/reload.ts';
import { configError } from '../config/sections.ts';

/** Connects with the broker's own credentials. With `zk.zkEnable=false`, it returns a registry in this process's memory. */
export async function connectRegistry(config: BrokerConfig, logger: Logger): Promise<Registry> {
  const { zookeeper } = config;
  if (!zookeeper['zk.zkEnable']) return Registry.local(logger);
  return Registry.connect({
    zookeeper: connectString(config),
    zookeeperAuth: zookeeper['zk.zkAuth'],
    broker: { clientAuths: zookeeper['zk.zkClientAuth'] ?? [], formerAuth: zookeeper['zk.zkFormerAuth'] },
    sessionTimeoutMs: zookeeper['zk.zkSessionTimeoutMs'],
    connectTimeoutMs: zookeeper['zk.zkConnectionTimeoutMs'],
    logger,
  }).catch((error) => explainDenial(error, config));
}

/**
 * Puts ACLs on the cluster's nodes if `zk.zkAuth` is set, and returns the part that reloads `zk.zkClientAuth`.
 * If only `zk.zkFormerAuth` is set, it removes the ACLs.
 */
export async function applyAcls(
  registry: Registry,
  config: BrokerConfig,
  logger: Logger,
): Promise<Reloadable | undefined> {
  const { zookeeper } = config;
  const isOpen = zookeeper['zk.zkAuth'] === undefined;
  if ((isOpen && zookeeper['zk.zkFormerAuth'] === undefined) || registry.isLocal) return undefined;
  let appliedAuths: string[] | undefined;
  const secure = async (clientAuths: string[] = []): Promise<void> => {
    const { changed, skipped } = await registry
      .secure(clientAuths)
      .catch((error) => explainDenial(error, config));
    appliedAuths = clientAuths;
    if (isOpen)
      logger.warn(
        { nodes: changed },
        'The ACLs are off, so anyone who reaches ZooKeeper may write. Remove zk.zkFormerAuth',
      );
    else if (changed > 0) logger.info({ nodes: changed }, 'ZooKeeper nodes have been given ACLs');
    if (skipped.size > 0)
      logger.warn(
        { paths: [...skipped].slice(0, 10) },
        'These ZooKeeper nodes keep their ACLs, as they are shared or locked',
      );
  };
  await secure(zookeeper['zk.zkClientAuth']);
  if (isOpen) return undefined;
  return {
    covers: ['zk.zkClientAuth'],
    prepare({ zookeeper: { 'zk.zkClientAuth': wanted = [] } }) {
      const isSame = isDeepStrictEqual(wanted, appliedAuths);
      return { changes: isSame ? [] : ['zk.zkClientAuth'], apply: () => isSame || secure(wanted) };
    },
  };
}

/** Rethrows `error`. If ZooKeeper denied this broker a right, it throws an error that names the setting to check. */
function explainDenial(error: unknown, { zookeeper, locationOf }: BrokerConfig): never {
  if (!isRefused(error, 'no-auth')) throw error;
  throw configError(
    locationOf('zookeeper', zookeeper['zk.zkAuth'] === undefined ? 'zk.zkFormerAuth' : 'zk.zkAuth'),
    `${error.message} All brokers need the same zk.zkAuth. To change it, give the old one as zk.zkFormerAuth.`,
  );
}
