#!/usr/bin/env node
import { hasCode } from '@metaq/common/protocol';
import { program } from './program.ts';
import { reportFailure } from './terminal.ts';

// A reader that has seen enough, such as `head`, is no failure.
process.stdout.on('error', (error) => hasCode(error, 'EPIPE') || reportFailure(error));
process.stderr.on('error', () => {});

program.parseAsync().catch(reportFailure);
