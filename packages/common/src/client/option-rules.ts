import { types } from 'node:util';
import { describeKind, isCount, likelySpelling, MetaqError, quote } from '../protocol/index.ts';
import { isDataObject } from '../records/index.ts';
import { isAbortSignal, isEmpty, toFlag, toNumber, toText } from './conversions.ts';

export interface OptionRule {
  /** This phrase completes the sentence "The option must be ...". */
  expected: string;
  accepts(value: unknown): boolean;
  /**
   * Converts another way of writing a value into the form that `accepts` knows, and returns any other value unchanged.
   */
  convert?(value: unknown): unknown;
  /** If this is true, `accepts` judges the empty string. Otherwise the empty string counts as not given. */
  readsEmptyString?: boolean;
}

export type OptionRules<Options> = { readonly [Name in keyof Options]-?: OptionRule };

/** Node fires a timer at once if its delay is longer than this. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** Refuses the empty string, for an option whose absence has a wider meaning, such as "every topic". */
export const A_STRING: OptionRule = {
  expected: 'a string that is not empty',
  accepts: (value) => typeof value === 'string' && value !== '',
  convert: (value) => (typeof value === 'boolean' ? value : toText(value)),
  readsEmptyString: true,
};

/** Accepts a string for an option with a default. The empty string selects the default. */
export const A_STRING_OR_EMPTY: OptionRule = { ...A_STRING, expected: 'a string', readsEmptyString: false };

export const A_SIGNAL: OptionRule = { expected: 'an AbortSignal', accepts: isAbortSignal };

export const A_FUNCTION: OptionRule = {
  expected: 'a function',
  accepts: (value) => typeof value === 'function',
};

export const A_FLAG: OptionRule = {
  expected: 'true or false',
  accepts: (value) => typeof value === 'boolean',
  convert: toFlag,
};

export const AN_OBJECT: OptionRule = { expected: 'an object', accepts: isDataObject };

export const A_START: OptionRule = {
  expected: "'earliest', 'latest' or a valid Date",
  accepts: (start) =>
    start === 'earliest' || start === 'latest' || (types.isDate(start) && !Number.isNaN(+start)),
};

/** An offset may be text or a bigint, which is how database drivers give one that was stored. */
export const A_POINT: OptionRule = {
  expected: "an offset, a valid Date, 'earliest' or 'latest'",
  accepts: (point) => isCount(point) || A_START.accepts(point),
  convert: toNumber,
};

/** Accepts a whole number in a range. A positive fraction, as from a division, is rounded up. */
export function wholeNumber(min: number, max = Number.MAX_SAFE_INTEGER): OptionRule {
  return {
    expected: `a whole number ${max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`}`,
    accepts: (value) => Number.isInteger(value) && (value as number) >= min && (value as number) <= max,
    convert(value) {
      const number = toNumber(value);
      // Infinity means the maximum only where that is a technical limit, such as the longest timer.
      if (number === Number.POSITIVE_INFINITY && max >= MAX_TIMER_MS) return max;
      return typeof number === 'number' && number > 0 ? Math.ceil(number) : number;
    },
  };
}

export function oneOf(...choices: string[]): OptionRule {
  return {
    expected: choices.map((choice) => `'${choice}'`).join(' or '),
    accepts: (value) => choices.includes(value as string),
  };
}

/**
 * Validates and converts the options of the function named `owner`, and leaves out those that are `undefined`, `null`
 * or empty. Throws for an unknown or invalid option.
 */
export function readOptions<Options>(
  owner: string,
  given: Options | undefined,
  rules: OptionRules<NoInfer<Options>>,
): Options {
  const options: Record<string, unknown> = {};
  if (given === undefined || given === null) return options as Options;
  if (!isDataObject(given))
    throw new MetaqError('INVALID_OPTION', `The options of ${owner} must be an object, not ${show(given)}.`);
  for (const [name, value] of Object.entries(given)) {
    if (!Object.hasOwn(rules, name)) throw unknownOption(owner, name, Object.keys(rules));
    const rule = rules[name as keyof Options];
    if (!isEmpty(value) || (value === '' && rule.readsEmptyString))
      options[name] = readOption(owner, name, rule, value);
  }
  return options as Options;
}

export function readOption(owner: string, name: string, rule: OptionRule, given: unknown): unknown {
  const value = rule.convert ? rule.convert(given) : given;
  if (rule.accepts(value)) return value;
  throw wrongOption(owner, name, rule.expected, given);
}

export function unknownOption(owner: string, name: string, known: readonly string[]): MetaqError {
  const likely = likelySpelling(name, known);
  const hint = likely ? `The nearest is ${likely}.` : `It has ${known.join(', ')}.`;
  return new MetaqError('INVALID_OPTION', `${owner} has no option ${show(name)}. ${hint}`);
}

export function wrongOption(owner: string, name: string, expected: string, value: unknown): MetaqError {
  return new MetaqError(
    'INVALID_OPTION',
    `The option ${name} of ${owner} must be ${expected}, not ${show(value)}.`,
  );
}

function show(value: unknown): string {
  if (typeof value === 'string') return quote(value.slice(0, 100));
  return ['number', 'bigint', 'boolean'].includes(typeof value) ? String(value) : describeKind(value);
}
