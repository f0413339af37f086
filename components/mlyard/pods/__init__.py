"""Render pod templates, JobSets and Deployments. Kinds put their objects together from these parts."""
