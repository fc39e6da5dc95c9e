/** Whether an instance of a class is all in its fields, so that it can stand where plain data is wanted. */
import { types } from 'node:util';
import { isError } from '../protocol/errors.ts';
import { describeKind, isPlainObject } from '../protocol/value-kinds.ts';

/** Why the fields are not enough. `problem` follows the name of the place, and `remedy` is a sentence of its own. */
export interface Loss {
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
 * Private state cannot be listed, so it is recognised in the source of a class: a read of `this.#name`, of a WeakMap
 * by `this`, or of the function that a compiler puts in their place. Running the getters could have side effects.
 */
const READS_PRIVATE_STATE = /\bthis\.#[\w$]+(?![\w$(])|\.get\(this\)|private\w*\)?\((\w+, ?)?this[,)]/i;
/** A getter may also read a symbol's property, or a built-in object's internal slot. */
const READS_OTHER_STATE = /\bthis\[|\[native code\]/;

/** The verdict on each prototype, since a program sends many instances of few classes. */
const hidingPrototypes = new WeakMap<object, boolean>();

/** Nothing, if the instance's enumerable fields hold all of its data. */
export function whyNotFields(instance: object): Loss | undefined {
  const builtIn = BUILT_INS.find(([is]) => is(instance));
  if (builtIn) return { problem: `is ${describeKind(instance)}`, remedy: builtIn[1] };
  if (!hidesState(Object.getPrototypeOf(instance)) && !isOpaque(instance)) return undefined;
  return {
    problem: `is ${describeKind(instance)}, which keeps data outside its public fields`,
    remedy:
      Symbol.iterator in instance
        ? 'Send Array.from(it), or give its class a toJSON method'
        : 'Copy the data into a plain object, or give its class a toJSON method',
  };
}

/** Whether `value` is a plain object, or an instance whose own fields say as much as one. */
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

function hidesState(prototype: object | null): boolean {
  // The last one is Object.prototype, of whatever realm.
  if (prototype === null || Object.getPrototypeOf(prototype) === null) return false;
  let hides = hidingPrototypes.get(prototype);
  if (hides === undefined) {
    const members = Object.values(Object.getOwnPropertyDescriptors(prototype));
    hides = members.some(readsHiddenState) || hidesState(Object.getPrototypeOf(prototype));
    hidingPrototypes.set(prototype, hides);
  }
  return hides;
}

function readsHiddenState({ get, value }: PropertyDescriptor): boolean {
  const member: unknown = get ?? value;
  if (typeof member !== 'function') return false;
  const source = Function.prototype.toString.call(member);
  return READS_PRIVATE_STATE.test(source) || (get !== undefined && READS_OTHER_STATE.test(source));
}

/** It shows no data, and yet is more than an empty object: it is built in, or has closures or hidden properties. */
function isOpaque(instance: object): boolean {
  for (const name in instance) if (typeof Reflect.get(instance, name) !== 'function') return false;
  return (
    Reflect.ownKeys(instance).length > 0 || Object.prototype.toString.call(instance) !== '[object Object]'
  );
}
