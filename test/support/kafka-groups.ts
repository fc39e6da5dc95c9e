import { expect } from 'vitest';
import { DescribeGroups } from '../../packages/broker/src/protocols/kafka/apis/groups/administration.ts';
import { encodeSubscription } from '../../packages/broker/src/protocols/kafka/apis/groups/consumer-protocol.ts';
import {
  Heartbeat,
  JoinGroup,
  LeaveGroup,
  SyncGroup,
} from '../../packages/broker/src/protocols/kafka/apis/groups/membership.ts';
import { OffsetCommit, OffsetFetch } from '../../packages/broker/src/protocols/kafka/apis/groups/offsets.ts';
import { kafkaClient } from './kafka-client.ts';
import { errorNameOf as errorOf } from './kafka-topics.ts';

export { errorOf };

/** A consumer's assignment of some partitions of one topic. */
export function assignmentOf(topic: string, partitions: number[]) {
  const int32 = (value) => Buffer.from(Int32Array.of(value).buffer).reverse();
  const name = [int32(Buffer.byteLength(topic)).subarray(2), Buffer.from(topic)];
  return Buffer.concat([
    Buffer.alloc(2),
    int32(1),
    ...name,
    int32(partitions.length),
    ...partitions.map(int32),
    int32(-1),
  ]);
}

/** One client of a group, which takes each step of the protocol when the test says so. Its session outlasts any test. */
export class RawGroupClient {
  client;
  memberId = '';
  generation = -1;
  readonly #context;
  readonly #groupId: string;
  readonly #offer;

  constructor(context, port: number, groupId = 'g', offer = {}) {
    this.#context = context;
    this.#groupId = groupId;
    this.#offer = {
      ...{
        sessionTimeoutMs: 300_000,
        rebalanceTimeoutMs: 300_000,
        protocolType: 'consumer',
        instanceId: null,
      },
      protocols: [{ name: 'range', metadata: encodeSubscription(['t']) }],
      ...offer,
    };
    this.connect(port);
  }

  connect(port: number) {
    this.client = kafkaClient(this.#context, port);
  }

  request(api, fields = {}, version?) {
    const { memberId, generation } = this;
    const identity = { groupId: this.#groupId, memberId, generation, instanceId: this.#offer.instanceId };
    return this.client.request(api, { ...identity, ...fields }, version);
  }

  async join(version?) {
    const reply = await this.request(JoinGroup, this.#offer, version);
    this.memberId = reply.memberId;
    if (errorOf(reply) === 'MEMBER_ID_REQUIRED') return this.join(version);
    this.generation = reply.generation;
    return reply;
  }

  sync(assignments = [], version?) {
    const { protocolType, protocols } = this.#offer;
    return this.request(SyncGroup, { protocolType, protocol: protocols[0].name, assignments }, version);
  }

  /** Becomes the group's only member. */
  async lead(assignment = assignmentOf('t', [0])) {
    expect(errorOf(await this.join())).toBe('NONE');
    expect(errorOf(await this.sync([{ memberId: this.memberId, assignment }]))).toBe('NONE');
    return this;
  }

  async heartbeat(version?) {
    return errorOf(await this.request(Heartbeat, {}, version));
  }

  async leave() {
    const { members } = await this.request(LeaveGroup, { members: [{ memberId: this.memberId }] });
    Object.assign(this, { memberId: '', generation: -1 });
    return errorOf(members[0]);
  }

  /** Commits in one partition, and gives the name of its error. */
  async commit(offset: number, { topic = 't', partition = 0, metadata = '', version = undefined } = {}) {
    const topics = [{ name: topic, partitions: [{ partition, offset, metadata }] }];
    return errorOf((await this.request(OffsetCommit, { topics }, version)).topics[0].partitions[0]);
  }

  /** Gives each partition's offset, with its metadata if it has any, or else the name of the group's error. */
  async fetch(partitions = [0], topic = 't') {
    const reply = await this.request(OffsetFetch, { topics: [{ name: topic, partitions }] }, 7);
    if (reply.errorCode) return errorOf(reply);
    return reply.topics[0].partitions.map(({ offset, metadata }) => (metadata ? [offset, metadata] : offset));
  }

  async describe(version?) {
    return (await this.request(DescribeGroups, { groupIds: [this.#groupId] }, version)).groups[0];
  }
}
