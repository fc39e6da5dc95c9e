import { MetaqError, messageOf } from '../protocol/errors.ts';
import { escapeControls } from '../protocol/names.ts';
import { MAX_VALUE_DEPTH } from './value-check.ts';

/** A message's value may have its usual depth inside three more levels: the HTTP body, its list and the message. */
export const MAX_DEPTH = MAX_VALUE_DEPTH + 3;
const MAX_NUMBER_LENGTH = 400;

/** A double holds exactly every number of at most this many characters whose exponent is within `MAX_EXPONENT`. */
const ALWAYS_EXACT_LENGTH = 15;
const MAX_EXPONENT = 300;
const NUMBER = /^-?(0|[1-9]\d*)(?:\.(\d+))?(?:e([+-]?\d+))?$/i;

const codeOf = (character: string): number => character.charCodeAt(0);
const QUOTE = codeOf('"');
const BACKSLASH = codeOf('\\');
const COMMA = codeOf(',');
const MINUS = codeOf('-');
const PLUS = codeOf('+');
const POINT = codeOf('.');
const ZERO = codeOf('0');
const NINE = codeOf('9');
const LETTER_E = codeOf('e');
const OPENING = codeOf('{');
const CLOSING = codeOf('}');
/** Setting this bit turns a letter to lower case, and a bracket into a brace. */
const FOLD = 0x20;

/** From here on a double no longer holds every integer, but it holds every second one. */
const FIRST_LARGE = 2 ** 53;
/** Joining this many pieces at a time lets the garbage collector free them while they are young, which is cheap. */
const SWAPS_AT_ONCE = 1000;
const INTEGER = /^-?[1-9]\d*$/;

/**
 * Parses JSON and rounds no number: a large integer becomes a bigint, and any other that a double would change is
 * refused. `subject` is what errors call the text. The exact parsers on npm take several times as long, and have no
 * limits.
 */
export function parseJson(text: string, subject: string, maxValues = Number.POSITIVE_INFINITY): unknown {
  return parse(text, subject, prescan(text, subject, maxValues, false));
}

/** Works like `parseJson`, but gives a fraction as the nearest double, since a stored message cannot be corrected. */
export function parseStoredJson(text: string): unknown {
  return parse(text, 'It', prescan(text, 'It', Number.POSITIVE_INFINITY, true));
}

function parse(text: string, subject: string, largeStarts: number[]): unknown {
  try {
    return largeStarts.length === 0 ? JSON.parse(text) : parseWithLarge(text, largeStarts);
  } catch (error) {
    throw new MetaqError('INVALID_VALUE', `${subject} is not JSON: ${escapeControls(messageOf(error))}.`);
  }
}

/**
 * Applies the limits before any memory is spent, and finds where the large numbers start. Syntax is left to the parser.
 */
function prescan(text: string, subject: string, maxValues: number, mayRound: boolean): number[] {
  const largeStarts: number[] = [];
  let depth = 0;
  let values = 1;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) at = closingQuote(text, at);
    else if (code === COMMA) values++;
    else if ((code | FOLD) === CLOSING) depth--;
    else if ((code | FOLD) === OPENING) {
      if (++depth > MAX_DEPTH)
        throw overLimit(subject, `a value nested deeper than ${MAX_VALUE_DEPTH} levels`);
      values++;
    } else if (code === MINUS || isDigit(code)) {
      const start = at;
      let hasExponent = false;
      for (let next = code; isInNumber(next); next = text.charCodeAt(++at))
        hasExponent ||= (next | FOLD) === LETTER_E;
      const isDoubtful = hasExponent || at - start > ALWAYS_EXACT_LENGTH;
      if (isDoubtful && isLarge(text.slice(start, at), subject, mayRound)) largeStarts.push(start);
      at--;
    }
    if (values > maxValues) throw overLimit(subject, `more than ${maxValues} values`);
  }
  return largeStarts;
}

function closingQuote(text: string, opening: number): number {
  for (let at = text.indexOf('"', opening + 1); at >= 0; at = text.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (text.charCodeAt(at - 1 - backslashes) === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return text.length;
}

function isDigit(code: number): boolean {
  return code >= ZERO && code <= NINE;
}

function isInNumber(code: number): boolean {
  return isDigit(code) || code === POINT || code === MINUS || code === PLUS || (code | FOLD) === LETTER_E;
}

/** Tells whether a number is 2^53 or more in size. Unless it may round, it throws if the number would be rounded. */
function isLarge(literal: string, subject: string, mayRound: boolean): boolean {
  if (literal.length > MAX_NUMBER_LENGTH)
    throw overLimit(subject, `a number of more than ${MAX_NUMBER_LENGTH} characters`);
  if (!NUMBER.test(literal)) return false;
  const number = Number(literal);
  if (mayRound || INTEGER.test(literal) || isKept(literal, number)) return Math.abs(number) >= FIRST_LARGE;
  const advice = Number.isFinite(number) ? 'Write it so, or as a string' : 'Write it as a string';
  const text = `The number ${literal} would be rounded to ${number}. ${advice}.`;
  throw new MetaqError('INVALID_VALUE', text);
}

function isKept(literal: string, number: number): boolean {
  if (literal.length <= ALWAYS_EXACT_LENGTH && Math.abs(Math.log10(Math.abs(number))) < MAX_EXPONENT)
    return true;
  const nearest = String(number);
  return nearest === literal || decimalOf(literal) === decimalOf(nearest);
}

/** Normalises a number's text, without its sign: 1.50e3 and 1500 both give 15e2. */
function decimalOf(literal: string): string | undefined {
  const [, whole, fraction = '', exponent = 0] = NUMBER.exec(literal) ?? [];
  if (whole === undefined) return undefined;
  const digits = (whole + fraction).replace(/^0+/, '');
  let end = digits.length;
  while (digits[end - 1] === '0') end--;
  return end === 0
    ? '0'
    : `${digits.slice(0, end)}e${Number(exponent) - fraction.length + digits.length - end}`;
}

/**
 * Before Node 21 a reviver cannot see a number's text, so each large number is replaced by one that encodes its
 * position.
 */
function parseWithLarge(text: string, starts: number[]): unknown {
  let end = 0;
  const swap = (start: number): string => {
    const before = text.slice(end, start);
    end = endOfNumber(text, start);
    return before + (FIRST_LARGE + 2 * start);
  };
  const pieces: string[] = [];
  for (let first = 0; first < starts.length; first += SWAPS_AT_ONCE)
    pieces.push(
      starts
        .slice(first, first + SWAPS_AT_ONCE)
        .map(swap)
        .join(''),
    );
  pieces.push(text.slice(end));
  let parsed: unknown;
  try {
    parsed = JSON.parse(pieces.splice(0).join(''));
  } catch {
    // The original text fails to parse too, and its error quotes what was really sent.
    return JSON.parse(text);
  }
  return revive(parsed, text);
}

/** Restores the large numbers in place, which takes a fraction of the time and memory that a reviver does. */
function revive(item: unknown, text: string): unknown {
  if (typeof item === 'number' && item >= FIRST_LARGE) {
    const start = (item - FIRST_LARGE) / 2;
    const literal = text.slice(start, endOfNumber(text, start));
    return INTEGER.test(literal) ? BigInt(literal) : Number(literal);
  }
  if (typeof item !== 'object' || item === null) return item;
  const holder = item as Record<string | number, unknown>;
  for (const name of Array.isArray(item) ? item.keys() : Object.keys(item))
    holder[name] = revive(holder[name], text);
  return item;
}

function endOfNumber(text: string, start: number): number {
  let end = start;
  while (isInNumber(text.charCodeAt(end))) end++;
  return end;
}

function overLimit(subject: string, what: string): MetaqError {
  return new MetaqError('LIMIT_EXCEEDED', `${subject} has ${what}, which is the limit.`);
}
