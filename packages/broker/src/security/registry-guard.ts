import { isDeepStrictEqual } from 'node:util';
import type { Logger } from '@metaq/common/protocol';
import { isRefused, type Registry } from '@metaq/common/zookeeper';
import type { BrokerConfig } from '../config/index.ts';
import type { Reloadable } from '../config/reload.ts';
import { configError } from '../config/sections.ts';

/**
 * Puts ACLs on the registry if `zk.zkAuth` is set, and gives the part that reloads `zk.zkClientAuth`.
 * With only `zk.zkFormerAuth`, it takes them off.
 */
export async function guardRegistry(
  registry: Registry,
  config: BrokerConfig,
  logger: Logger,
): Promise<Reloadable | undefined> {
  const { zookeeper } = config;
  const isOpen = zookeeper['zk.zkAuth'] === undefined;
  if ((isOpen && zookeeper['zk.zkFormerAuth'] === undefined) || registry.isLocal) return undefined;
  let standing: string[] | undefined;
  const secure = async (clientAuths: string[] = []): Promise<void> => {
    const { changed, skipped } = await registry
      .secure(clientAuths)
      .catch((error) => explainDenial(error, config));
    standing = clientAuths;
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
      const isSame = isDeepStrictEqual(wanted, standing);
      return { changes: isSame ? [] : ['zk.zkClientAuth'], apply: () => isSame || secure(wanted) };
    },
  };
}

/** Throws `error`. If ZooKeeper denied this broker a right, it names the setting to check. */
export function explainDenial(error: unknown, { zookeeper, placeOf }: BrokerConfig): never {
  if (!isRefused(error, 'no-auth')) throw error;
  throw configError(
    placeOf('zookeeper', zookeeper['zk.zkAuth'] === undefined ? 'zk.zkFormerAuth' : 'zk.zkAuth'),
    `${error.message} All brokers need the same zk.zkAuth. To change it, give the old one as zk.zkFormerAuth.`,
  );
}
