import type { KafkaMember } from '@metaq/common/zookeeper';
import { GroupError } from './errors.ts';

export type Protocol = KafkaMember['protocols'][number];

/** A static member also has an instance id, which stays the same when its process restarts. */
export interface MemberIdentity {
  memberId: string;
  instanceId: string | null;
}

/**
 * The members of one group, in the order in which they joined. A member's record is replaced and never modified, so
 * `all` can be stored as it is. No two members have the same instance id.
 */
export class Members {
  readonly #byId = new Map<string, { member: KafkaMember; bytes: number }>();
  readonly #idByInstance = new Map<string, string>();
  #bytes = 0;

  get size(): number {
    return this.#byId.size;
  }

  /** This is the size of all the members' records when they are stored. */
  get bytes(): number {
    return this.#bytes;
  }

  get all(): KafkaMember[] {
    return Array.from(this.#byId.values(), ({ member }) => member);
  }

  get(memberId: string): KafkaMember | undefined {
    return this.#byId.get(memberId)?.member;
  }

  withInstanceId(instanceId: string | null): KafkaMember | undefined {
    const memberId = instanceId === null ? undefined : this.#idByInstance.get(instanceId);
    return memberId === undefined ? undefined : this.get(memberId);
  }

  /** Returns the member that a request comes from. Throws if there is none, or if a later process has replaced it. */
  identify({ memberId, instanceId }: MemberIdentity): KafkaMember {
    const member = instanceId === null ? this.get(memberId) : this.withInstanceId(instanceId);
    if (!member) throw new GroupError('UNKNOWN_MEMBER_ID');
    if (member.memberId !== memberId) throw new GroupError('FENCED_INSTANCE_ID');
    return member;
  }

  set(member: KafkaMember): void {
    const bytes = bytesOf(member);
    this.#bytes += bytes - (this.#byId.get(member.memberId)?.bytes ?? 0);
    this.#byId.set(member.memberId, { member, bytes });
    if (member.instanceId !== null) this.#idByInstance.set(member.instanceId, member.memberId);
  }

  delete(memberId: string): void {
    const entry = this.#byId.get(memberId);
    if (!entry) return;
    this.#bytes -= entry.bytes;
    this.#byId.delete(memberId);
    if (entry.member.instanceId !== null) this.#idByInstance.delete(entry.member.instanceId);
  }

  /** Keeps those of the protocols that every member supports. */
  commonProtocols(protocols: readonly Protocol[]): Protocol[] {
    const { all } = this;
    return protocols.filter(({ name }) => all.every((member) => protocolOf(member, name)));
  }

  /** Each member votes for the first of its protocols that all support. A tie goes to the oldest member's order. */
  electProtocol(): string {
    const { all } = this;
    const votes = new Map(this.commonProtocols(all[0]?.protocols ?? []).map(({ name }) => [name, 0]));
    for (const { protocols } of all) {
      const { name } = protocols.find(({ name }) => votes.has(name)) as Protocol;
      votes.set(name, (votes.get(name) as number) + 1);
    }
    return [...votes].reduce((best, each) => (each[1] > best[1] ? each : best))[0];
  }
}

export function protocolOf(member: KafkaMember, name: string | null): Protocol | undefined {
  return member.protocols.find((protocol) => protocol.name === name);
}

export function bytesOf(member: KafkaMember | undefined): number {
  return member ? Buffer.byteLength(JSON.stringify(member)) : 0;
}
