import { type Logger, MetaqError, quote } from '@metaq/common/protocol';
import {
  codecs,
  paths,
  type Registry,
  repeatIfLost,
  updateNode,
  type WatchedValue,
  type ZNode,
} from '@metaq/common/zookeeper';
import { departure, firstDeparture, nodeOf, type Terms, termsOf } from './group-config.ts';

/**
 * A group's terms, which its first member sets. They outlive the members, as the offsets do: a newcomer with other
 * tags would commit past messages that the group is still to handle, whether or not anyone else is running.
 */
export class StandingTerms {
  readonly #registry: Registry;
  readonly #group: string;
  readonly #logger: Logger;
  readonly #view: WatchedValue<ZNode | undefined>;
  #terms: Terms | undefined;

  constructor(registry: Registry, group: string, logger: Logger, onChange: () => void) {
    this.#registry = registry;
    this.#group = group;
    this.#logger = logger;
    this.#view = registry.watchNode(paths.groupConfig(group), (node) => {
      this.#terms =
        node && termsOf(codecs.member.decode(node.data, registry.absolute(paths.groupConfig(group))));
      onChange();
    });
  }

  /** Adds `own` to the terms. Where they differ it rejects, or with `takeOver` replaces them. */
  async admit(own: Terms, takeOver: boolean): Promise<void> {
    const group = this.#group;
    let replaced: string | undefined;
    await this.#registry.ensure(paths.group(group));
    await updateNode(this.#registry, paths.groupConfig(group), codecs.member, (node) => {
      const standing = node && termsOf(node);
      const difference = standing && firstDeparture(standing, own);
      if (difference && !takeOver) {
        throw new MetaqError(
          'GROUP_MISMATCH',
          `The group ${quote(group)} ${difference}. Give it the same, use another group, or set takeOver to change it for all members.`,
        );
      }
      replaced ??= difference;
      const topics = new Map([...(standing?.topics ?? []), ...own.topics]);
      return !difference && topics.size === standing?.topics.size ? undefined : nodeOf({ ...own, topics });
    });
    await repeatIfLost(() => this.#view.refresh());
    if (replaced === undefined) return;
    this.#logger.warn(
      { group },
      `Taking over: the group ${quote(group)} ${replaced}. Members that differ stop reading. The offsets stay, so what was passed over before is not read again.`,
    );
  }

  /** Why a member with `own` terms may not read `topic` any more. */
  objection(own: Terms, topic: string): string | undefined {
    const difference = this.#terms && departure(this.#terms, own, topic);
    return (
      difference &&
      `The group ${quote(this.#group)} was taken over. It ${difference}, so this consumer no longer reads ${quote(topic)}.`
    );
  }

  close(): void {
    this.#view.close();
  }
}
