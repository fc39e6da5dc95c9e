/** Decides whether a class instance has all its data in public fields, so that it can be sent as plain data. */
import { types } from 'node:util';
import { isError } from '../protocol/errors.ts';
import { describeKind, isPlainObject } from '../protocol/value-kinds.ts';

/**
 * Says why sending an instance would lose data. `problem` follows the value's path, and `remedy` is a sentence of its
 * own.
 */
export interface DataLoss {
  problem: string;
  remedy: string;
}

const BUILT_INS: [is: (instance: object) => boolean, remedy: string][] = [
  [types.isMap, 'Send Object.fromEntries(map), or [...map]'],
  [types.isSet, 'Send [...set]'],
  [isError, 'Send { name, message, stack } of it'],
  [types.isRegExp, 'Send { source, flags } of it'],
  [types.isAnyArrayBuffer, 'Send Buffer.from(arrayBuffer)'],
  [
    ArrayBuffer.isView,
    'Send its numbers in an array, or Buffer.from(view.buffer, view.byteOffset, view.byteLength)',
  ],
  [(instance) => typeof (instance as PromiseLike<unknown>).then === 'function', 'Await it first'],
];

/**
 * Private state cannot be listed, and running getters could have side effects, so it is recognised in the source of a
 * class. This matches a use of a private field on any object, but not a call of a private method.
 */
const PRIVATE_FIELD = /\.(#[\w$]+)(?![\w$(])/g;
const STATIC_PRIVATE_FIELD = /(?<=\bstatic\s*(?:get\s*)?)#[\w$]+/g;
/** A compiler replaces a private field with a WeakMap, which is read directly or through a helper function. */
const READS_COMPILED_FIELD = /\.get\(this\)|private\w*\)?\((\w+, ?)?this[,)]/i;
/** A getter may also read a symbol's property, a built-in object's internal slot, or a compiled field by an alias. */
const READS_OTHER_STATE = /\bthis\[|\[native code\]|[pP]rivate(Field)?Get/;

/** Records what the source of a class and of its base classes shows about the state of its instances. */
interface ClassAnalysis {
  hasPrivateState: boolean;
  /** Holds every word in the source of the getters, and of the methods that they name. */
  wordsInGetters: Set<string>;
}

/** Holds the analysis of each prototype, since a program sends many instances of few classes. */
const analyses = new WeakMap<object, ClassAnalysis>();

/** Returns `undefined` if the instance's enumerable fields hold all of its data. */
export function whyNotFields(instance: object): DataLoss | undefined {
  const builtIn = BUILT_INS.find(([is]) => is(instance));
  if (builtIn) return { problem: `is ${describeKind(instance)}`, remedy: builtIn[1] };
  if (!hidesState(instance) && !isOpaque(instance)) return undefined;
  return {
    problem: `is ${describeKind(instance)}, which keeps data outside its public fields`,
    remedy:
      Symbol.iterator in instance
        ? 'Send Array.from(it), or give its class a toJSON method'
        : 'Copy the data into a plain object, or give its class a toJSON method',
  };
}

/** Tells whether `value` is a plain object, or an instance with all its data in its own fields. */
export function isDataObject(value: unknown): value is Record<string, unknown> {
  if (isPlainObject(value)) return true;
  if (typeof value !== 'object' || value === null) return false;
  return !Array.isArray(value) && !types.isDate(value) && !whyNotFields(value) && inheritsOnlyMethods(value);
}

function inheritsOnlyMethods(instance: object): boolean {
  const prototype: object | null = Object.getPrototypeOf(instance);
  if (prototype === null) return true;
  const members = Object.entries(Object.getOwnPropertyDescriptors(prototype));
  const areMethods = members.every(
    ([name, { value }]) => typeof value === 'function' || name === '__proto__',
  );
  return areMethods && inheritsOnlyMethods(prototype);
}

function hidesState(instance: object): boolean {
  const prototype: object = Object.getPrototypeOf(instance);
  let analysis = analyses.get(prototype);
  if (!analysis) {
    analysis = analyse(prototype);
    analyses.set(prototype, analysis);
  }
  const { hasPrivateState, wordsInGetters } = analysis;
  if (hasPrivateState || wordsInGetters.size === 0) return hasPrivateState;
  return Object.getOwnPropertyNames(instance).some((name) => {
    const property = wordsInGetters.has(name) && Object.getOwnPropertyDescriptor(instance, name);
    return property && !property.enumerable && typeof property.value !== 'function';
  });
}

function analyse(prototype: object): ClassAnalysis {
  const members = membersOf(prototype);
  const statics = members.flatMap(({ source }) => source.match(STATIC_PRIVATE_FIELD) ?? []);
  const hasPrivateState = members.some(
    ({ source, get }) =>
      [...source.matchAll(PRIVATE_FIELD)].some(([, field]) => !statics.includes(field as string)) ||
      READS_COMPILED_FIELD.test(source) ||
      (get && READS_OTHER_STATE.test(source)),
  );
  // An enumerable getter is sent like a field, so nothing is lost with it.
  const wordsInGetters = new Set(
    members.flatMap(({ name, get, enumerable }) => (get && !enumerable ? name : [])),
  );
  // The loop also visits the words that it adds. The source of `constructor` is the whole class.
  for (const word of wordsInGetters) {
    for (const { source } of members.filter(({ name }) => name === word && name !== 'constructor'))
      for (const found of source.match(/[\w$]+/g) ?? []) wordsInGetters.add(found);
  }
  return { hasPrivateState, wordsInGetters };
}

/** Lists the getters and methods of a prototype chain with their source, up to the `Object.prototype` of any realm. */
function membersOf(prototype: object): (PropertyDescriptor & { name: string; source: string })[] {
  const parent: object | null = Object.getPrototypeOf(prototype);
  if (parent === null) return [];
  const own = Object.entries(Object.getOwnPropertyDescriptors(prototype)).flatMap(([name, property]) => {
    const member: unknown = property.get ?? property.value;
    return typeof member === 'function'
      ? { ...property, name, source: Function.prototype.toString.call(member) }
      : [];
  });
  return [...own, ...membersOf(parent)];
}

/**
 * Detects an instance that has no enumerable data, yet is not empty: it is built in, or has closures or hidden
 * properties.
 */
function isOpaque(instance: object): boolean {
  for (const name in instance) if (typeof Reflect.get(instance, name) !== 'function') return false;
  return (
    Reflect.ownKeys(instance).length > 0 || Object.prototype.toString.call(instance) !== '[object Object]'
  );
}
