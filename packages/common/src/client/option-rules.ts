import { describeKind, isPlainObject, likelySpelling, MetaqError, quote } from '../protocol/index.ts';

export interface OptionRule {
  /** Completes "must be ...". */
  expected: string;
  accepts(value: unknown): boolean;
}

export type OptionRules<Options> = { readonly [Name in keyof Options]-?: OptionRule };

/** Node fires a longer timer at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

export const A_STRING: OptionRule = {
  expected: 'a string that is not empty',
  accepts: (value) => typeof value === 'string' && value !== '',
};

export const A_FUNCTION: OptionRule = {
  expected: 'a function',
  accepts: (value) => typeof value === 'function',
};

export const A_FLAG: OptionRule = {
  expected: 'true or false',
  accepts: (value) => typeof value === 'boolean',
};

export const AN_OBJECT: OptionRule = { expected: 'an object', accepts: isPlainObject };

export function wholeNumber(min: number, max = Number.MAX_SAFE_INTEGER): OptionRule {
  return {
    expected: `a whole number ${max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`}`,
    accepts: (value) => Number.isInteger(value) && (value as number) >= min && (value as number) <= max,
  };
}

export function oneOf(...choices: string[]): OptionRule {
  return {
    expected: choices.map((choice) => `'${choice}'`).join(' or '),
    accepts: (value) => choices.includes(value as string),
  };
}

/** Refuses an unknown or wrong option of the function named `owner`. An `undefined` one counts as not given. */
export function checkOptions<Options>(owner: string, options: unknown, rules: OptionRules<Options>): void {
  if (options === undefined) return;
  if (!isPlainObject(options)) {
    throw new MetaqError(
      'INVALID_OPTION',
      `The options of ${owner} must be an object, not ${show(options)}.`,
    );
  }
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(rules, name)) throw unknownOption(owner, name, Object.keys(rules));
    const { expected, accepts } = rules[name as keyof Options];
    if (value !== undefined && !accepts(value)) throw wrongOption(owner, name, expected, value);
  }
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
  return typeof value === 'number' || typeof value === 'boolean' ? String(value) : describeKind(value);
}
