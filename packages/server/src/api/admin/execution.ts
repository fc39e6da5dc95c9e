import type { Execution } from '@metaq/admin';
import { FLAG, optionsOf, told } from '../../http/schema.ts';

export const EXECUTE = told('Without it, nothing changes, and the reply says what would.', FLAG);
export const EXECUTION = optionsOf<Execution>({ execute: EXECUTE });
export const EXECUTED = told('False when the reply only says what would be done.', FLAG);
