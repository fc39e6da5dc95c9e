import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { MetaqError, quote } from '@metaq/common/protocol';
import { stoppingError } from '../../http/lazy-client.ts';
import { MAX_MEMBERS } from '../../http/limits.ts';
import type { HttpRouteServices } from '../../http/route-services.ts';
import type { Lease } from './lease-table.ts';
import { HttpLeaseConsumer, type LeaseSubscription } from './leasing-consumer.ts';
import type { ReceiveOptions } from './pending-receive.ts';

/** A receipt consists of the broker id, the replica id, the id of this start of the broker, and the lease's token. */
const RECEIPT = /^(\d{1,10})\.(\d{1,10})\.([\da-f]{8})\.([\da-f-]{36})$/;

export interface ReceiveResult {
  /** Each message is already JSON text. */
  messages: string[];
  problems: string[];
}

/** Owns the consumers that this broker runs for HTTP callers: one for each group and topic that is being read. */
export class HttpConsumerPool {
  readonly #backend: HttpRouteServices;
  readonly #replica: string;
  readonly #instanceId = randomBytes(4).toString('hex');
  /** The least recently used consumer comes first. */
  readonly #members = new Set<HttpLeaseConsumer>();
  readonly #leaving = new Set<Promise<void>>();
  #joins = 0;
  #isClosed = false;

  constructor(backend: HttpRouteServices) {
    const { brokerId, replicaId } = backend.config.system;
    this.#replica = `${brokerId}.${replicaId}`;
    this.#backend = backend;
  }

  /** Waits for messages and leases them to the caller. Aborting `cancelled` ends the wait. */
  async receive(
    subscription: LeaseSubscription,
    options: ReceiveOptions,
    cancelled: AbortSignal,
  ): Promise<ReceiveResult> {
    cancelled.throwIfAborted();
    const member = this.#memberFor(subscription);
    await member.joined;
    cancelled.throwIfAborted();
    const receive = member.receive(options);
    cancelled.addEventListener('abort', receive.end);
    const messages = await receive.ended;
    cancelled.throwIfAborted();
    return { messages, problems: messages.length === 0 && this.#members.has(member) ? member.problems : [] };
  }

  /** Returns the lease that a receipt stands for, or an error that says why there is none. */
  find(group: string, receipt: string): Lease | MetaqError {
    const [, brokerId, replicaId, instanceId, token] = RECEIPT.exec(receipt) ?? [];
    if (token === undefined)
      return new MetaqError('UNKNOWN_RECEIPT', 'This receipt does not come from a receive call.');
    if (`${brokerId}.${replicaId}` !== this.#replica) {
      const text = `This receipt is from replica ${replicaId} of broker ${brokerId}, which alone can take it. Send it there.`;
      return new MetaqError('UNKNOWN_RECEIPT', text);
    }
    if (instanceId !== this.#instanceId) {
      const text = 'The broker has restarted since it gave this receipt. The message comes again.';
      return new MetaqError('LEASE_ENDED', text);
    }
    for (const member of this.#members) {
      const lease = member.leases.find(token);
      if (!lease) continue;
      if (member.subscription.group === group) return lease;
      return new MetaqError('UNKNOWN_RECEIPT', `This receipt does not belong to the group ${quote(group)}.`);
    }
    const text =
      'The lease has ended. Unless the message was acknowledged before, it comes again with a new receipt.';
    return new MetaqError('LEASE_ENDED', text);
  }

  /** Makes the chosen consumers leave their groups, and resolves to the topics that they were reading. */
  async leave(isChosen: (subscription: LeaseSubscription) => boolean): Promise<string[]> {
    const chosen = [...this.#members].filter(({ subscription }) => isChosen(subscription));
    for (const member of chosen) this.#remove(member);
    await Promise.all(this.#leaving);
    return chosen.map(({ subscription }) => subscription.topic);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.leave(() => true);
  }

  #memberFor(subscription: LeaseSubscription): HttpLeaseConsumer {
    if (this.#isClosed) throw stoppingError();
    const { group, topic, tags, strategy } = subscription;
    const member = [...this.#members].find(
      ({ subscription }) => subscription.group === group && subscription.topic === topic,
    );
    if (!member) return this.#add(subscription);
    if (member.subscription.strategy !== strategy || !isDeepStrictEqual(member.subscription.tags, tags)) {
      const text = `The group ${quote(group)} reads ${quote(topic)} with other tags or another strategy. All its callers must give the same.`;
      throw new MetaqError('GROUP_MISMATCH', text);
    }
    this.#members.delete(member);
    this.#members.add(member);
    return member;
  }

  #add(subscription: LeaseSubscription): HttpLeaseConsumer {
    if (this.#members.size === MAX_MEMBERS) {
      const idle = [...this.#members].find(({ isIdle }) => isIdle);
      const text = `The limit of ${MAX_MEMBERS} busy pairs of a group and a topic is reached. Try again, or ask another broker.`;
      if (!idle) throw new MetaqError('TOO_MANY_CONNECTIONS', text);
      this.#remove(idle);
    }
    const member: HttpLeaseConsumer = new HttpLeaseConsumer(subscription, {
      consumerOptions: {
        ...this.#backend.clientOptions(),
        consumerId: `http@${this.#replica}:${this.#instanceId}-${++this.#joins}`,
      },
      receiptPrefix: `${this.#replica}.${this.#instanceId}.`,
      onIdle: () => this.#remove(member),
    });
    this.#members.add(member);
    member.joined.catch(() => this.#remove(member));
    return member;
  }

  #remove(member: HttpLeaseConsumer): void {
    if (!this.#members.delete(member)) return;
    const left: Promise<void> = member.leave().then(() => void this.#leaving.delete(left));
    this.#leaving.add(left);
  }
}
