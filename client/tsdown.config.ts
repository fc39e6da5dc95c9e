import { defineConfig } from 'tsdown';
import { clients, packageBuilds } from '../tsdown.config.ts';

export default defineConfig(packageBuilds('client/dist', clients));
