/**
 * The nodes of a group whose members are Kafka clients. The coordinator writes them, and anyone may read them.
 *
 * `kafka-members` exists exactly while the group has such members. Each side adds a member in a transaction that fails
 * if the other side has one, so a group never has both. The members' JSON may be too long for one node, so it is cut
 * into children of `kafka-members`, and `generation` names the children that count.
 */
import { randomUUID } from 'node:crypto';
import { KIB, MetaqError, quote } from '../protocol/index.ts';
import { codecs } from './codecs.ts';
import type { GenerationNode, KafkaMember } from './nodes.ts';
import type { Operation } from './operations.ts';
import { paths } from './paths.ts';
import { readNode } from './update.ts';
import type { ZNodeClient } from './znode-client.ts';

export interface KafkaGroup extends Omit<GenerationNode, 'parts'> {
  /** True from the first member's join, which is before any member is stored, until the last has left. */
  isActive: boolean;
  members: KafkaMember[];
}

export const NEW_KAFKA_GROUP: KafkaGroup = {
  isActive: false,
  generation: 0,
  protocolType: '',
  protocol: null,
  leaderId: null,
  members: [],
};

const PART_BYTES = 256 * KIB;

/** Resolves to the latest stored generation, or to nothing if Kafka clients were not the last to use the group. */
export async function readKafkaGroup(tree: ZNodeClient, group: string): Promise<KafkaGroup | undefined> {
  const parent = paths.kafkaMembers(group);
  for (let tornVersion: number | undefined; ; ) {
    const [head, marker] = await Promise.all([
      readNode(tree, paths.generation(group), codecs.generation),
      tree.read(parent),
    ]);
    if (!head) return marker && { ...NEW_KAFKA_GROUP, isActive: true };
    const { parts, ...generation } = head.value;
    const withoutMembers = { ...generation, isActive: marker !== undefined, members: [] };
    // Parts that are missing though no later generation was stored have been removed by hand, or with the group.
    if (parts.length === 0 || head.version === tornVersion) return withoutMembers;
    const nodes = await Promise.all(parts.map((part) => tree.read(paths.child(parent, part))));
    if (nodes.every(Boolean)) {
      const text = nodes.map((node) => node?.data).join('');
      return { ...withoutMembers, ...codecs.kafkaMembers.decode(text, tree.absolute(parent)) };
    }
    tornVersion = head.version;
  }
}

/**
 * Plans the operations that store a group, whose `generation` node must exist. They may be spread over several
 * transactions, in order: readers see the former generation whole until that node is written.
 */
export async function planKafkaGroup(
  tree: ZNodeClient,
  group: string,
  { isActive, members, ...generation }: KafkaGroup,
): Promise<Operation[]> {
  const parent = paths.kafkaMembers(group);
  const [marker, formerParts] = await Promise.all([tree.read(parent), tree.children(parent)]);
  const text = members.length > 0 ? asAscii(codecs.kafkaMembers.encode({ members })) : '';
  const prefix = randomUUID();
  const parts = Array.from({ length: Math.ceil(text.length / PART_BYTES) }, (_, at) => `${prefix}-${at}`);
  return [
    ...(isActive && !marker ? [{ type: 'create', path: parent } as const] : []),
    ...parts.map((part, at): Operation => {
      const data = text.slice(at * PART_BYTES, (at + 1) * PART_BYTES);
      return { type: 'create', path: paths.child(parent, part), data };
    }),
    {
      type: 'write',
      path: paths.generation(group),
      data: codecs.generation.encode({ ...generation, parts }),
    },
    ...formerParts.map((part): Operation => ({ type: 'remove', path: paths.child(parent, part) })),
    ...(!isActive && marker ? [{ type: 'remove', path: parent } as const] : []),
  ];
}

/** These operations change nothing, and are refused with `node-exists` if the group has Kafka members. */
export function requireNoKafkaMembers(group: string): Operation[] {
  const path = paths.kafkaMembers(group);
  return [
    { type: 'create', path },
    { type: 'remove', path },
  ];
}

/** These operations change nothing, and are refused with `not-empty` if the group has native members. */
export function requireNoNativeMembers(group: string): Operation[] {
  const path = paths.members(group);
  return [
    { type: 'remove', path },
    { type: 'create', path },
  ];
}

export function hasKafkaMembers(group: string): MetaqError {
  return new MetaqError(
    'GROUP_MISMATCH',
    `The group ${quote(group)} has Kafka clients as its members, and metaq's own consumers cannot share it with ` +
      'them. Stop them, which keeps the offsets, or use another group. One that was killed stays a member until its ' +
      'session.timeout.ms has passed.',
  );
}

/** JSON that is all ASCII can be cut anywhere, and its length is its size. */
function asAscii(json: string): string {
  return json.replace(/[\u0080-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
}
