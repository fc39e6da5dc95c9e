import { type Logger, MetaqError, quote } from '@metaq/common/protocol';
import {
  codecs,
  hasKafkaMembers,
  paths,
  type Registry,
  repeatIfLost,
  updateNode,
  type WatchedValue,
  type ZNode,
} from '@metaq/common/zookeeper';
import { configOf, differenceFor, firstDifference, type GroupConfig, nodeOf } from './group-config.ts';

/**
 * Keeps the group's config in ZooKeeper, where its first member sets it. The config outlives the members, as the
 * offsets do: a new member with other tags would commit past messages that the group has yet to handle.
 */
export class GroupConfigStore {
  readonly #registry: Registry;
  readonly #group: string;
  readonly #logger: Logger;
  readonly #view: WatchedValue<ZNode | undefined>;
  #config: GroupConfig | undefined;

  constructor(registry: Registry, group: string, logger: Logger, onChange: () => void) {
    this.#registry = registry;
    this.#group = group;
    this.#logger = logger;
    this.#view = registry.watchNode(paths.groupConfig(group), (node) => {
      this.#config =
        node && configOf(codecs.member.decode(node.data, registry.absolute(paths.groupConfig(group))));
      onChange();
    });
  }

  /** Adds this consumer's config to the group's. If they conflict it rejects, or with `takeOver` replaces the group's. */
  async admit(own: GroupConfig, takeOver: boolean): Promise<void> {
    const group = this.#group;
    let replaced: string | undefined;
    await this.#registry.ensure(paths.group(group));
    // Only the member's own node settles this. The early look keeps a refused consumer from storing anything.
    const [, kafkaMembers] = await repeatIfLost(() =>
      Promise.all([this.#registry.sync(), this.#registry.read(paths.kafkaMembers(group))]),
    );
    if (kafkaMembers) throw hasKafkaMembers(group);
    await updateNode(this.#registry, paths.groupConfig(group), codecs.member, (node) => {
      const current = node && configOf(node);
      const difference = current && firstDifference(current, own);
      if (difference && !takeOver) {
        throw new MetaqError(
          'GROUP_MISMATCH',
          `The group ${quote(group)} ${difference}. Give it the same, use another group, or set takeOver to change it for all members.`,
        );
      }
      replaced ??= difference;
      const topics = new Map([...(current?.topics ?? []), ...own.topics]);
      return !difference && topics.size === current?.topics.size ? undefined : nodeOf({ ...own, topics });
    });
    await repeatIfLost(() => this.#view.refresh());
    if (replaced === undefined) return;
    this.#logger.warn(
      { group },
      `Taking over: the group ${quote(group)} ${replaced}. Members that differ stop reading. The offsets stay, so what was passed over before is not read again.`,
    );
  }

  /** Returns why a member with the config `own` may no longer read `topic`, if it may not. */
  exclusionReason(own: GroupConfig, topic: string): string | undefined {
    const difference = this.#config && differenceFor(this.#config, own, topic);
    return (
      difference &&
      `The group ${quote(this.#group)} was taken over. It ${difference}, so this consumer no longer reads ${quote(topic)}.`
    );
  }

  close(): void {
    this.#view.close();
  }
}
